# `make image` builds the static binary first, so this needs nothing but a Debian base.
ARG BASE=docker.io/library/debian:trixie-slim
FROM ${BASE}

# The node plugin runs blkid and the ext and xfs tools. It mounts through the system call.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates e2fsprogs util-linux xfsprogs \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/*

ARG BINARY=bin/vmdk-csi
COPY ${BINARY} /usr/local/bin/vmdk-csi

LABEL org.opencontainers.image.title="vmdk-csi" \
      org.opencontainers.image.description="CSI driver for VMDK volumes on vSphere"
ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/vmdk-csi"]
