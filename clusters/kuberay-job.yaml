# A sweep as a KubeRay job (KubeRay 1.6 or later): `kubectl apply -f clusters/kuberay-job.yaml`.
# The lines to look at are marked EDIT. See docs/clusters.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: raytrain
spec:
  entrypoint: raytrain tune best_aae_rs s3://BUCKET/data --out s3://BUCKET/sweep # EDIT
  backoffLimit: 2 # If the head is lost, the command runs again on a new cluster, and resumes.
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0", num-gpus: "0", disable-usage-stats: "true"}
      template:
        spec:
          serviceAccountName: &account raytrain # EDIT: an account that may read and write the bucket.
          containers:
            - name: head
              image: &image registry.example.com/raytrain:0.2.0 # EDIT: built from clusters/Dockerfile.
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        # A fixed size: raytrain plans by the nodes that are up, and can't see the limits of KubeRay's autoscaler.
        replicas: &nodes 2 # EDIT
        minReplicas: *nodes
        maxReplicas: *nodes
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: *account
            containers:
              - name: worker
                image: *image
                resources:
                  limits: {cpu: "16", memory: 64Gi, nvidia.com/gpu: 4} # EDIT
