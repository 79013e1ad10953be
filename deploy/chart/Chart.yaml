apiVersion: v2
name: vmdk-csi
description: CSI driver for VMDK volumes on vSphere that moves a lost node's pods within seconds
type: application
version: 0.1.0
appVersion: dev
kubeVersion: ">=1.30.0-0"
keywords: [csi, storage, vsphere, vmdk]
