# An idle pod on each GPU node, for kubernetes-fleet. It sees every GPU and reserves none.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: stackcheck
spec:
  selector:
    matchLabels:
      app: stackcheck
  template:
    metadata:
      labels:
        app: stackcheck
    spec:
      runtimeClassName: nvidia
      nodeSelector:
        nvidia.com/gpu.present: "true"
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
      containers:
        - name: stackcheck
          image: model-server:v1 # any image with stackcheck in it
          command: [sleep, infinity]
          env:
            - name: NVIDIA_VISIBLE_DEVICES
              value: all
            - name: NVIDIA_DRIVER_CAPABILITIES
              value: compute,utility
