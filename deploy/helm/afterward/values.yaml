# Kafka, Redis and PostgreSQL are not part of this chart. See docs/deployment.md.

image:
  repository: "" # required: where you pushed the image of the Dockerfile
  tag: "" # default: the chart's appVersion
  pullSecrets: []

# Required: a Secret with the keys token, redis-url and database-url, and with SASL kafka-password.
# It may have previous-token, and worklist-token for a trial without sign-in.
secret: ""

# A Secret of PEM files, mounted at /etc/afterward-secrets: CA certificates, client certificates, SMART keys.
filesSecret: ""

# Sources of further variables, such as those that the site file names in `token_env` or `client_secret_env`.
envFrom: []

# Further variables, such as AFTERWARD_KAFKA_PROPERTIES or FORWARDED_ALLOW_IPS. Not for secrets.
env: {}

kafka:
  servers: "" # required: host:port,host:port
  securityProtocol: SASL_SSL
  saslMechanism: SCRAM-SHA-512
  username: ""
  # With OAUTHBEARER, `username` is the client id and the Secret's kafka-password is the client secret.
  oauthTokenUrl: ""
  oauthScope: ""
  compression: "" # none, gzip, snappy, lz4 (the default) or zstd
  maxMessageBytes: 0 # the topics' max.message.bytes, if it must be under 17 MiB
  # Keys of filesSecret.
  caFile: ""
  certFile: ""
  keyFile: ""

runtime: native # or faust

# The site file's text (--set-file site=site.toml), and by name the files that it refers to.
site: ""
siteFiles: {}

# `site` and `siteFiles` share a ConfigMap's 1 MiB limit. For a larger file, such as a SNOMED map, set a volume
# in the same format as `models`. Every pod mounts it at /etc/afterward-volume.
siteVolume: {}

# Any Kubernetes volume that every node can mount, such as
#   persistentVolumeClaim: { claimName: afterward-models }
# with a ReadWriteMany claim. Without one, only the built-in LACE score serves.
models: {}

services:
  gateway:
    replicas: 2
    # The gateway keeps its memory under 2 GiB by responding to excess requests with 503.
    resources: { requests: { cpu: 100m, memory: 256Mi }, limits: { cpu: 1, memory: 2Gi } }
  features:
    replicas: 2
    resources: { requests: { cpu: 250m, memory: 256Mi }, limits: { cpu: 1, memory: 1Gi } }
  scoring:
    replicas: 2
    resources: { requests: { cpu: 250m, memory: 1Gi }, limits: { cpu: 1, memory: 2Gi } }
  alerting:
    replicas: 2
    resources: { requests: { cpu: 100m, memory: 256Mi }, limits: { cpu: 1, memory: 1Gi } }
  worklist:
    replicas: 2
    resources: { requests: { cpu: 100m, memory: 1Gi }, limits: { cpu: 1, memory: 2Gi } }

# The migration job and `helm test`.
jobs:
  resources: { requests: { cpu: 100m, memory: 256Mi }, limits: { cpu: 1, memory: 2Gi } }

# With a host, an Ingress serves the worklist at / and the gateway at /ingest.
ingress:
  host: ""
  tlsSecret: ""
  className: ""
  annotations: {}

# The gateway's listener for HL7 v2, on port 2575 of the Service RELEASE-mllp. It needs `allow` or `caFile`.
mllp:
  enabled: false
  allow: [] # the senders' addresses and networks, as the pods see them
  # Keys of filesSecret. certFile enables TLS, and caFile mutual TLS.
  certFile: ""
  keyFile: ""
  caFile: ""
  serviceType: ClusterIP # or LoadBalancer or NodePort
  annotations: {} # of the Service, such as those for an internal load balancer

# A PodMonitor and a PrometheusRule for the Prometheus Operator, and a ConfigMap for Grafana's sidecar.
monitoring:
  enabled: false
  labels: {}

serviceAccount:
  create: false
  name: "" # default: the release's name with `create`, else the namespace's default account
  annotations: {} # with `create`, such as those for workload identity
  automountToken: false # Afterward does not call the Kubernetes API

podAnnotations: {}
podLabels: {}
# The migration job and the test pod: these override podAnnotations, for example to disable a sidecar.
jobPodAnnotations: {}

# Your values are merged into these. Set a key to null to remove it, such as runAsUser on OpenShift.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  seccompProfile: { type: RuntimeDefault }
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }

nodeSelector: {}
tolerations: []
