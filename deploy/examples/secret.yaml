# Edit the host, the account and the cluster-id. In double quotes, write \ as \\ and " as \".
apiVersion: v1
kind: Secret
metadata:
  name: vmdk-csi-config
  namespace: vmdk-csi
stringData:
  csi-vsphere.conf: |
    [Global]
    cluster-id = "my-cluster"

    [VirtualCenter "vcenter.example.com"]
    user = "vmdk-csi@vsphere.local"
    password = "change me"
    datacenters = "Datacenter"
    # For a private CA, add its PEM file to this Secret as ca.pem:
    # ca-file = "/etc/vmdk-csi/ca.pem"
