image:
  # Where you pushed the images of deploy/Dockerfile. Required.
  repository: ""
  # The chart's appVersion, if empty.
  tag: ""
  pullSecrets: []

# The model repository. Set one of the two.
models:
  # An object store, such as s3://bucket/models. It needs `store.secret`.
  url: ""
  # A PersistentVolumeClaim.
  claim: ""
  # The claim's access mode. ReadWriteOnce allows one replica, keeps retraining on its node, and
  # stops the old pod before starting the new one. ReadWriteMany lifts those limits on PostgreSQL.
  accessMode: ReadWriteOnce

store:
  # A Secret whose `url` is postgresql://USER:PASSWORD@HOST/DATABASE.
  # Without it, feedback goes to SQLite in `models.claim`, which allows one replica.
  secret: ""

# Set API keys, client certificates or both; or set `insecure`.
access:
  # A Secret whose `keys` has lines of `SCOPES KEY name=NAME`.
  apiKeysSecret: ""
  # A Secret with `tls.crt` and `tls.key`, as cert-manager writes it.
  tlsSecret: ""
  # Accept only clients whose certificate was signed by the `ca.crt` of that Secret.
  clientCertificates: false
  # Let anyone who can reach the pods read and write.
  insecure: false

# JSON over HTTP and the console, on port 8080, under the same `access`.
http:
  # DNS names by which callers reach it, such as an Ingress's. The Services' names are included.
  allowedHosts: []
  # Other sites whose pages may call it, such as https://www.example.com.
  allowedOrigins: []

replicas: 1
# Processes in each pod. Request one CPU for each.
workers: 1
# "cuda" needs the gpu image, and nvidia.com/gpu in `resources.limits`.
device: cpu
resources:
  requests:
    cpu: 1
    memory: 1Gi

# How long a terminating pod keeps serving in a rolling update. It must exceed the cache lifetime of
# the cluster's DNS, so that clients resolve the new pods before they lose the old ones.
shutdownDelaySeconds: 35

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  cpuPercent: 60

disruptionBudget:
  maxUnavailable: 1

retraining:
  enabled: false
  schedule: "0 3 * * *"
  timeZone: Etc/UTC
  # A Job that is unfinished after this long fails, retries included. Until then it blocks the next.
  deadlineSeconds: 21600
  # The serving tag with "-train" in place of any "-gpu", if empty.
  tag: ""
  # A PersistentVolumeClaim with your ratings, mounted at /data.
  dataClaim: ""
  # The arguments of `matinee train`, except --out. Without --model, --movies or --scale, those of
  # the live version are kept.
  args: [/data/ratings.csv]
  # Old versions to keep after each training.
  keep: 2
  resources:
    requests:
      cpu: 2
      memory: 4Gi

# For both serving and retraining: MATINEE_* options, an object store's credentials.
env: []
envFrom: []
serviceAccountName: ""
# "nvidia" for a GPU on k3s.
runtimeClassName: ""
podAnnotations: {}
nodeSelector: {}
tolerations: []
