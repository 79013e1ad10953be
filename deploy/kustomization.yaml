# Generated from deploy/chart by "make update". Do not edit.
# Use it as the base of your own kustomization, and set the image there: see docs/install.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - vmdk-csi.yaml
