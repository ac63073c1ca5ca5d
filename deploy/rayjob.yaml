# One sweep on a cluster of its own, for KubeRay 1.6 or newer. See docs/cluster.md.
# Fill in the image, MASKLAB_STORE and the command. The service account must have the bucket.
apiVersion: v1
kind: ConfigMap
metadata:
  name: masklab-nodes
data:
  # Ray does not tell a job how far it can scale. Keep this in step with workerGroupSpecs.
  nodes.yaml: |
    available_node_types:
      gpu: {max_workers: 8, resources: {CPU: 7, GPU: 1}}
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: masktab-homecredit
spec:
  entrypoint: python /home/ray/masklab-src/jobs/sweep.py masktab homecredit
  backoffLimit: 3  # after the loss of the head, the same command continues on a new cluster
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {idleTimeoutSeconds: 300}
    headGroupSpec:
      serviceType: ClusterIP  # reach the dashboard with `kubectl port-forward`
      rayStartParams: {num-cpus: "0", num-gpus: "0", disable-usage-stats: "true"}
      template:
        spec:
          serviceAccountName: masklab
          containers:
            - name: head
              image: YOUR_REGISTRY/masklab:1
              env:
                - {name: MASKLAB_STORE, value: "s3://your-bucket/masklab"}
                - {name: MASKLAB_GPUS, value: "1"}
                - {name: MASKLAB_CLUSTER_FILE, value: /etc/masklab/nodes.yaml}
              resources:
                requests: {cpu: 4, memory: 32Gi}
                limits: {cpu: 4, memory: 32Gi}
              volumeMounts:
                - {name: nodes, mountPath: /etc/masklab}
          volumes:
            - {name: nodes, configMap: {name: masklab-nodes}}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: masklab
            # EKS's label for spot nodes. Other providers have their own.
            nodeSelector: {eks.amazonaws.com/capacityType: SPOT}
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: YOUR_REGISTRY/masklab:1
                resources:
                  requests: {cpu: 7, memory: 26Gi, nvidia.com/gpu: 1}
                  limits: {cpu: 7, memory: 26Gi, nvidia.com/gpu: 1}
