{{- $site := printf "%s-site" .Release.Name }}
{{- $secrets := dict
  "gateway" (list "redis-url" "token" "previous-token")
  "features" (list "redis-url")
  "scoring" (list)
  "alerting" (list "database-url")
  "worklist" (list "redis-url" "database-url" "worklist-token") }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $site }}
data: {{- include "afterward.siteData" . | nindent 2 }}
{{- range $name, $service := .Values.services }}
{{- $labels := printf "%s\napp.kubernetes.io/component: %s" (include "afterward.selector" $) $name }}
{{- $routed := has $name (list "gateway" "worklist") }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $.Release.Name }}-{{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ $service.replicas }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (fromYaml $labels) $.Values.podLabels | toJson }}
      # The site file is read at start, so a change must replace the pods.
      annotations: {{ merge (dict "checksum/site" (include "afterward.siteData" $ | sha256sum)) $.Values.podAnnotations | toJson }}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $labels | nindent 14 }}
      {{- include "afterward.pod" (dict "root" $ "args" (list "serve" $name) "resources" $service.resources
        "secrets" (get $secrets $name) "site" $site "models" (has $name (list "scoring" "worklist"))
        "serves" true "routed" $routed "mllp" (and (eq $name "gateway") $.Values.mllp.enabled)) | nindent 6 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $.Release.Name }}-{{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  maxUnavailable: 1
  # An outage makes every replica unready, which must not block a node drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- $labels | nindent 6 }}
{{- if $routed }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $.Release.Name }}-{{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector: {{- $labels | nindent 4 }}
  ports:
    - { name: http, port: 8750, targetPort: http }
{{- end }}
{{- end }}
