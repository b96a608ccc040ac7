{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "afterward.serviceAccountName" . | quote }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
---
# The migration job runs before the release's own account is created, so it has a copy.
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-weight" "-1"
  "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}-migrate
  annotations: {{ merge $hook .Values.serviceAccount.annotations | toJson }}
{{- end }}
