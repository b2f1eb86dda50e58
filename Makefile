# One set of build settings for every target, since Temporal's server takes
# minutes to compile and any change to these compiles it again.
export CGO_ENABLED := 0
export GOFLAGS := $(shell go env GOFLAGS) -trimpath

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
DIST ?= dist
LDFLAGS := -s -w -X github.com/countersign/countersign/internal/cli.version=$(VERSION)

.PHONY: build demo test test-all chaos soak bench platforms lint dist

build: ## bin/countersign
	@echo "Building bin/countersign. The first build takes 5 to 14 minutes on two cores." >&2
	@go build -ldflags '$(LDFLAGS)' -o bin/countersign ./cmd/countersign

demo: build ## run the example, asking on the terminal if there is one
	@scripts/with-engine scripts/demo

test: ## the quick tests, on a real engine
	@scripts/with-engine scripts/test -short ./...

test-all: ## every test
	@scripts/with-engine scripts/test ./...

chaos: ## the long crash suite; SEED repeats a run's choices
	@COUNTERSIGN_LONG=1 scripts/with-engine scripts/test -v -timeout 3h -run '^Test(Chaos|ALaptopsSleep)' ./internal/testing/e2e

soak: ## 5,000 blocks in one session, 10,000 in the inbox, and a 1.5 GB file
	@COUNTERSIGN_LONG=1 scripts/with-engine scripts/test -v -timeout 1h -run '^Test(LongSession|ManyBlocks|LargeDataOnTheDefaults)$$' ./internal/testing/e2e

bench: build ## against the unsafe way; ONLY picks benchmarks by name, and PROGRAMS adds a folder of *.py
	@scripts/with-engine scripts/bench

platforms: ## other engines, kernels and processors, in virtual machines; TARGET picks one by name
	@scripts/platforms/run $(TARGET)

lint:
	@scripts/lint

dist: ## release archives and their checksums; each platform's first build takes minutes
	@scripts/dist '$(VERSION)' '$(LDFLAGS)' '$(DIST)' $(PLATFORMS)
