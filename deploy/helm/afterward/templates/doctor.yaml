apiVersion: v1
kind: Pod
metadata:
  name: {{ .Release.Name }}-doctor
  labels: {{ toJson .Values.podLabels }}
  annotations: {{ merge (dict "helm.sh/hook" "test") (include "afterward.jobPodAnnotations" . | fromJson) | toJson }}
spec:
  restartPolicy: Never
  {{- include "afterward.pod" (dict "root" . "args" (list "doctor") "resources" .Values.jobs.resources
    "secrets" (list "redis-url" "database-url") "site" (printf "%s-site" .Release.Name) "models" true
    "serves" false) | nindent 2 }}
