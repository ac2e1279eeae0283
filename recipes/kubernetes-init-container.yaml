# The image has stackcheck in it. On a broken node the pod stops before it loads a model, and
# `kubectl describe pod` shows why.
apiVersion: v1
kind: Pod
metadata:
  name: model-server
spec:
  initContainers:
    - name: stackcheck
      image: model-server:v1
      command: [stackcheck, env, /opt/venv, --expect-gpus, "8"]
      terminationMessagePolicy: FallbackToLogsOnError
      resources:
        limits:
          nvidia.com/gpu: 8
  containers:
    - name: server
      image: model-server:v1
      resources:
        limits:
          nvidia.com/gpu: 8
