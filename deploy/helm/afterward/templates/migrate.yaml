{{- $name := printf "%s-migrate" .Release.Name }}
# The job runs before the release's own ConfigMap is made or changed, so it has a copy.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data: {{- include "afterward.siteData" . | nindent 2 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 1
  template:
    metadata:
      labels: {{ toJson .Values.podLabels }}
      annotations: {{ include "afterward.jobPodAnnotations" . }}
    spec:
      restartPolicy: Never
      {{- include "afterward.pod" (dict "root" . "args" (list "migrate") "resources" .Values.jobs.resources
        "secrets" (list "database-url") "site" $name "models" false "serves" false
        "serviceAccount" (ternary $name "" .Values.serviceAccount.create)) | nindent 6 }}
