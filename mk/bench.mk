BENCH ?= .
ROUNDS ?= 3

.PHONY: bench
bench: ## Measure speed, calls and memory, or just BENCH=Name (the node plugin's part needs root)
	go test -run '^$$' -bench '$(BENCH)' -benchtime $(ROUNDS)x -timeout 0 ./tests/bench
	go test -run '^$$' -bench '$(BENCH)' -benchtime 200x -timeout 0 ./pkg/node
