{{- if .Values.mllp.enabled }}
{{- $labels := printf "%s\napp.kubernetes.io/component: gateway" (include "afterward.selector" .) }}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-mllp
  labels: {{- $labels | nindent 4 }}
  annotations: {{ toJson .Values.mllp.annotations }}
spec:
  type: {{ .Values.mllp.serviceType }}
  {{- if ne .Values.mllp.serviceType "ClusterIP" }}
  # Preserves the sender's address, which the allow-list is checked against.
  externalTrafficPolicy: Local
  {{- end }}
  selector: {{- $labels | nindent 4 }}
  ports:
    - { name: mllp, port: 2575, targetPort: mllp }
{{- end }}
