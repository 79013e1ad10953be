# Needs storageclass.yaml. Each start adds a line to the volume, and `kubectl logs diary-0` shows them all.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: diary
spec:
  serviceName: diary
  replicas: 1
  selector:
    matchLabels: {app: diary}
  template:
    metadata:
      labels: {app: diary}
    spec:
      terminationGracePeriodSeconds: 1
      securityContext:
        runAsUser: 1000
        fsGroup: 1000
      containers:
        - name: diary
          image: busybox:1.37
          command: [sh, -c, 'echo "$(date) on $NODE" >>/data/starts && sync && cat /data/starts && exec sleep 2147483647']
          env:
            - name: NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        storageClassName: vmdk
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
