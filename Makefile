# Each set of compiler flags costs a cold build of CoreDNS, so there are two:
# this one, and the same with -race for the unit tests.
export CGO_ENABLED := 0
export GOFLAGS := $(sort $(shell go env GOFLAGS) -trimpath -tags=grpcnotrace)

COMMIT := $(shell git describe --always --dirty --exclude='*' 2>/dev/null)
TOOLS := $(CURDIR)/.cache
GOLANGCI_LINT := $(TOOLS)/golangci-lint-v2.15.0/golangci-lint
FUZZTIME ?= 30s

.PHONY: coredns run test test-unit test-e2e fuzz lint generate clean help

coredns: generate ## Build ./coredns (the default)
	go build -ldflags='-s -w -X main.commit=$(COMMIT)' -o $@ ./build/coredns

run: coredns ## Serve the sample cluster on 127.0.0.1:1053; UPSTREAM=host:port replaces /etc/resolv.conf
	@mkdir -p $(TOOLS)
	@$(if $(UPSTREAM),sed 's|/etc/resolv.conf|$(UPSTREAM)|' Corefile > $(TOOLS)/Corefile)
	@echo
	@echo 'Serving $(RUN_COREFILE); stop with Ctrl-C. Try:'
	@printf '  dig @127.0.0.1 -p 1053 +short %s\n' \
		'web.shop.svc.cluster.local' \
		'db.shop.svc.cluster.local' \
		'_postgres._tcp.db.shop.svc.cluster.local SRV' \
		'storefront.default.svc.cluster.local' \
		'-x 10.96.0.20' \
		'example.org'
	@echo
	@./coredns -conf $(RUN_COREFILE)
RUN_COREFILE = $(if $(UPSTREAM),.cache/Corefile,Corefile)

test: test-unit test-e2e ## Run all tests; fetches etcd and kube-apiserver if need be

# The race detector changes what is allocated, so the budgets are checked without it.
test-unit: ## Run the tests that need no server
	CGO_ENABLED=1 go test -race -vet=off ./plugin/... ./build/plugingen
	go test -vet=off -run Allocation ./plugin/clusterrecords
	go test -vet=off ./build/internal/...

test-e2e: coredns ## Run the built binary against a real API server
	FLEETDNS_BINARY=$(CURDIR)/coredns go test -vet=off -count=1 -timeout=20m ./test/...

fuzz: ## Run each fuzz test for FUZZTIME (30s)
	go test -run='^$$' -fuzz=FuzzName -fuzztime=$(FUZZTIME) ./plugin/clusterrecords
	go test -run='^$$' -fuzz=FuzzParse -fuzztime=$(FUZZTIME) ./plugin/clusterrecords/internal/manifests
	go test -run='^$$' -fuzz=FuzzReply -fuzztime=$(FUZZTIME) ./plugin/seqforward/internal/exchange

lint: $(GOLANGCI_LINT) ## Run go vet and golangci-lint
	go vet ./...
	$(GOLANGCI_LINT) run ./...

$(GOLANGCI_LINT):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(subst golangci-lint-,,$(notdir $(@D)))

generate: ## Write the import and directive lists from plugin.cfg, and fetch a new plugin's module
	go run ./build/plugingen plugin.cfg build/coredns/zplugins.go
	@go list -deps ./build/coredns >/dev/null 2>&1 || go get ./build/coredns

clean: ## Remove the binary and the fetched tools
	rm -rf coredns $(TOOLS)

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-10s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)
