# FOCUS is a regular expression. It reaches the program through the environment, so that it needs no quoting.
.PHONY: test-external
test-external: export EXTERNAL_FOCUS = $(value FOCUS)
test-external: ## Run Kubernetes' External Storage suite in a lab, or just FOCUS=regexp (needs root)
	go build -o bin/_external/ ./tests/external
	@exec bin/_external/external -focus "$$EXTERNAL_FOCUS" $(if $(PROCS),-procs $(PROCS))
