{{- with .Values.ingress }}
{{- if .host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ $.Release.Name }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote .host }}]
      secretName: {{ required "Patient data needs TLS: set `ingress.tlsSecret`." .tlsSecret | quote }}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          {{- range $path, $service := dict "/" "worklist" "/ingest" "gateway" }}
          - path: {{ $path }}
            pathType: Prefix
            backend:
              service: { name: {{ $.Release.Name }}-{{ $service }}, port: { name: http } }
          {{- end }}
{{- end }}
{{- end }}
