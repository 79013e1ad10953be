#!/usr/bin/env bash
# Writes vmdk-csi.yaml and kustomization.yaml, from the chart's defaults, into the directory $1.
set -euo pipefail

out=${1:?usage: generate.sh DIRECTORY}
here=$(dirname "$0")
header='# Generated from deploy/chart by "make update". Do not edit.'

# Helm's versions differ in their blank lines, and kubectl's objects should not carry Helm's labels.
chart=$("${HELM:-helm}" template vmdk-csi "$here/chart" --namespace vmdk-csi --kube-version 1.34.0 |
	grep -Ev '^ *($|# Source: |helm\.sh/chart: |app\.kubernetes\.io/managed-by: )')

printf '%s\n' "$header" "$(<"$here/namespace.yaml")" "$chart" >"$out/vmdk-csi.yaml"

cat >"$out/kustomization.yaml" <<YAML
$header
# Use it as the base of your own kustomization, and set the image there: see docs/install.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - vmdk-csi.yaml
YAML
