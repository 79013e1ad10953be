.PHONY: bench-failover
bench-failover: ## Time failovers on real Kubernetes, or just CASE=one-pod, RUNS=2 times (needs root)
	go test -C tests/e2e -tags e2e -v -timeout 90m -run '^$$' -bench '^BenchmarkFailover$$$(if $(CASE),/^($(CASE))$$)' -benchtime 1x $(if $(RUNS),-failover-runs $(RUNS)) $(E2EFLAGS)

MINUTES ?= 30

.PHONY: soak
soak: ## Lose nodes at random on real Kubernetes, for MINUTES=30 with SEED=1 (needs root)
	@log=$$(mktemp); trap 'rm -f "$$log"' EXIT; \
	go test -C tests/e2e -tags e2e,soak -v -count=1 -timeout $$(($(MINUTES) + 30))m -run '^TestSoak$$' \
		-soak-minutes $(MINUTES) -soak-seed $(or $(SEED),1) $(E2EFLAGS) | tee "$$log"; \
	sed -n 's/.*soak: //p' "$$log"
