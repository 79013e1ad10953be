# A directory with an unpacked Debian kernel package. The default is downloaded, and nothing is installed.
GUEST_KERNEL ?= $(CURDIR)/bin/guest-kernel

.PHONY: test-guest
test-guest: $(GUEST_KERNEL) ## Test the node plugin on Debian's kernel and its PVSCSI driver, under QEMU
	go build -tags grpcnotrace -o bin/ ./cmd/vmdk-csi
	VMDK_GUEST_KERNEL=$(abspath $(GUEST_KERNEL)) VMDK_GUEST_PLUGIN=$(CURDIR)/bin/vmdk-csi \
		go test -tags guest -count=1 -v $(TESTFLAGS) ./tests/guest

$(GUEST_KERNEL):
	tests/guest/fetch-kernel.sh $@
