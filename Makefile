# Each set of compiler flags costs a cold build of CoreDNS, so there are two:
# this one, and the same with -race for the unit tests.
export CGO_ENABLED := 0
TAGS := grpcnotrace
BUILD_FLAGS := -trimpath -tags=$(TAGS)
export GOFLAGS := $(sort $(shell go env GOFLAGS) $(BUILD_FLAGS))

# The length is given, or it would depend on the clone.
COMMIT := $(shell git describe --always --dirty --abbrev=12 --exclude='*' 2>/dev/null)
LINK_FLAGS := -s -w -X main.commit=$(COMMIT)
TOOLS := $(CURDIR)/.cache
GOLANGCI_LINT := $(TOOLS)/golangci-lint-v2.15.0/golangci-lint
FUZZTIME ?= 30s
SOAKTIME ?= 10m
EXPRESS ?= yes

.PHONY: all coredns kubectl-fleetdns run demo image push dist test test-unit test-e2e test-express test-release test-arm64 test-container test-cluster test-cluster-quick cluster-down test-alerts bench soak fuzz lint generate clean help
# Targets share files in dist/, and the go command uses every core anyway.
.NOTPARALLEL:

all: coredns kubectl-fleetdns ## Build both programs (the default)

coredns: generate ## Build ./coredns
	go build -ldflags='$(LINK_FLAGS)' -o $@ ./build/coredns

kubectl-fleetdns: ## Build ./kubectl-fleetdns, the command for on-call
	go build -ldflags='-s -w' -o $@ ./build/kubectl-fleetdns

run: all ## Serve the sample cluster on 127.0.0.1:1053; UPSTREAM=host:port replaces /etc/resolv.conf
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
	@echo '  ./kubectl-fleetdns --admin 127.0.0.1 explain web.default.svc.cluster.local'
	@echo
	@./coredns -conf $(RUN_COREFILE)
RUN_COREFILE = $(if $(UPSTREAM),.cache/Corefile,Corefile)

demo: coredns ## Run the plugins against a real API server and an emulated Azure; takes UPSTREAM= and PORT=
	@go build -o $(TOOLS)/demo ./test/demo
	@exec $(TOOLS)/demo -cache=$(TOOLS) $(if $(UPSTREAM),-upstream=$(UPSTREAM)) $(if $(PORT),-port=$(PORT))

# What is shipped depends on the commit alone, and not on the builder's Go or its settings.
image push dist: export GOTOOLCHAIN := go$(shell sed -n 's/^go //p' go.mod)
image push dist: export GOFLAGS := $(BUILD_FLAGS) -buildvcs=false
image push dist: export GOWORK := off
image push dist: export GOAMD64 := v1
image push dist: export GOARM64 := v8.0
image push dist: export GOFIPS140 := off
image push dist: export GOEXPERIMENT :=
ARCH = $(shell go env GOHOSTARCH)
ARCHES = amd64 arm64
# Each is a cold build of client-go.
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
COREDNS_VERSION = $(patsubst v%,%,$(shell awk '$$1 == "github.com/coredns/coredns" { print $$2 }' go.mod))
FLEETDNS_VERSION = $(shell sed -n 's/^const version = "\(.*\)"/\1/p' build/coredns/*.go)
# Without git the date is the start of 2000, since tar warns of 1970.
COMMIT_TIME = $(shell git log -1 --no-show-signature --format=%ct 2>/dev/null || echo 946684800)
RELEASE = go run ./build/release -version=$(COREDNS_VERSION)-fleetdns-$(FLEETDNS_VERSION) \
	-commit=$(COMMIT) -created=$(COMMIT_TIME) -ldflags='$(LINK_FLAGS)' -arch='$(ARCH)' -arches='$(ARCHES)' -platforms='$(PLATFORMS)' -image='$(IMAGE)'

image: generate ## Write the OCI archive dist/image.tar; IMAGE= names it, ARCH= replaces this machine's
	@$(RELEASE) image

push: generate ## Publish linux/amd64 and linux/arm64 as IMAGE=REGISTRY/coredns[:TAG]; ARCHES= names fewer
	@$(RELEASE) push

dist: generate ## Write archives of both programs, with checksums, to dist/; PLATFORMS= names fewer for the command
	@$(RELEASE) dist

test: test-unit test-e2e test-release ## Run all tests that need no root; fetches etcd and kube-apiserver if need be

# The race detector changes what is allocated, so the budgets are checked without it.
# Kubernetes' generated code is two fifths of what they compile, and QUICKLY takes a third off its time.
QUICKLY := -l -dwarf=false
test-unit: ## Run the tests that need no server
	CGO_ENABLED=1 go test -race -vet=off -gcflags='k8s.io/api/...=$(QUICKLY)' -gcflags='k8s.io/client-go/...=$(QUICKLY)' ./plugin/... ./build/plugingen
	go test -vet=off -run Allocation ./plugin/clusterrecords
	go test -vet=off ./build/internal/... ./build/release

test-e2e: all ## Run the built binary against a real API server
	FLEETDNS_BINARY=$(CURDIR)/coredns go test -vet=off -count=1 -timeout=20m -parallel=4 $$(go list ./test/... | grep -v /test/release)

test-express: coredns ## Run the other plugins' end-to-end and fault tests again, with express in every server block
	FLEETDNS_EXPRESS=1 FLEETDNS_BINARY=$(CURDIR)/coredns go test -vet=off -count=1 -timeout=20m -parallel=4 \
		./test/clusterrecords ./test/seqforward ./test/faults

# These keep every core busy, so they do not run beside tests in which a stall counts as an outage.
test-release: ## Test the image's contents, make push, make dist, go install, and the plugins in stock CoreDNS
	go test -vet=off -count=1 -timeout=20m ./test/release

# The second architecture is a cold build of CoreDNS, so neither make test nor CI runs this.
test-arm64: ## Test make push with both amd64 and arm64
	go test -vet=off -count=1 -timeout=20m -run='^TestPush$$' ./test/release -both-arches

test-container: coredns image ## Run the image as a kubelet would; needs root, skopeo, umoci and runc
	@[ "$$(uname)" = Linux ] || { echo 'running the image needs Linux' >&2; exit 1; }
	FLEETDNS_BINARY=$(CURDIR)/coredns go test -vet=off -count=1 -tags=$(TAGS),container ./test/container

# CLUSTER takes flags for the tests: CLUSTER='-keep -run=TestRecords' runs one, and leaves the cluster up for the next.
CLUSTER_TEST = go test -vet=off -count=1 -v -timeout=2h -tags=$(TAGS),cluster ./test/cluster
test-cluster test-cluster-quick: all image

test-cluster: ## Be a real cluster's DNS, through an upgrade and back; needs root and micromamba, and installs the rest
	@[ "$$(uname)" = Linux ] || { echo 'running a cluster needs Linux' >&2; exit 1; }
	$(CLUSTER_TEST) $(CLUSTER)

test-cluster-quick: ## The part of test-cluster that CI runs: the install, its rollouts and the records
	@[ "$$(uname)" = Linux ] || { echo 'running a cluster needs Linux' >&2; exit 1; }
	$(CLUSTER_TEST) -run='^(TestInstall|TestRecords)$$' $(CLUSTER)

cluster-down: ## End a cluster that was kept up
	$(CLUSTER_TEST) -run='^$$' $(CLUSTER)

test-alerts: ## Check the alert rules, and run their cases; needs promtool
	promtool check rules --lint-fatal build/deploy/alerts/rules.yaml
	promtool test rules test/deploy/testdata/alerts.yaml

soak: coredns ## Do all faults to one process at once, for SOAKTIME (10m); EXPRESS= leaves express out; needs Linux
	@[ "$$(uname)" = Linux ] || { echo 'the soak needs Linux' >&2; exit 1; }
	FLEETDNS_EXPRESS=$(EXPRESS) FLEETDNS_BINARY=$(CURDIR)/coredns go test -vet=off -count=1 -v -timeout=0 -tags=$(TAGS),soak -run=TestSoak ./test/faults -soak=$(SOAKTIME)

bench: coredns ## Measure the binary beside its peers; BENCH=-h lists the flags
	@go run ./test/bench $(BENCH)

fuzz: ## Run each fuzz test for FUZZTIME (30s)
	go test -run='^$$' -fuzz=FuzzName -fuzztime=$(FUZZTIME) ./plugin/clusterrecords
	go test -run='^$$' -fuzz=FuzzParse -fuzztime=$(FUZZTIME) ./plugin/clusterrecords/internal/manifests
	go test -run='^$$' -fuzz=FuzzDecode -fuzztime=$(FUZZTIME) ./plugin/clusterrecords/internal/snapshot
	go test -run='^$$' -fuzz=FuzzDecodeList -fuzztime=$(FUZZTIME) ./plugin/internal/kubewatch
	go test -run='^$$' -fuzz=FuzzReply -fuzztime=$(FUZZTIME) ./plugin/seqforward/internal/exchange
	go test -run='^$$' -fuzz=FuzzKey -fuzztime=$(FUZZTIME) ./plugin/express/internal/wire
	go test -run='^$$' -fuzz=FuzzTemplate -fuzztime=$(FUZZTIME) ./plugin/express/internal/wire

lint: $(GOLANGCI_LINT) ## Run go vet and golangci-lint
	go vet -tags=$(TAGS),cluster,container,realazure ./...
	$(GOLANGCI_LINT) run --build-tags=$(TAGS),cluster,container,realazure ./...

$(GOLANGCI_LINT):
	GOBIN=$(@D) go install -ldflags='-s -w' github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(subst golangci-lint-,,$(notdir $(@D)))

generate: ## Write the import and directive lists from plugin.cfg, and fetch a new plugin's module
	go run ./build/plugingen plugin.cfg build/coredns/zplugins.go
	@go list -deps ./build/coredns >/dev/null 2>&1 || go get ./build/coredns

clean: ## Remove what was built, and the fetched tools
	rm -rf coredns kubectl-fleetdns dist $(TOOLS)

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)
