{{- define "afterward.selector" -}}
app.kubernetes.io/name: afterward
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "afterward.siteData" -}}
{{ merge (dict "site.toml" .Values.site) .Values.siteFiles | toYaml }}
{{- end }}

{{- define "afterward.serviceAccountName" -}}
{{ .Values.serviceAccount.name | default (ternary .Release.Name "" .Values.serviceAccount.create) }}
{{- end }}

{{- define "afterward.jobPodAnnotations" -}}
{{ merge dict .Values.jobPodAnnotations .Values.podAnnotations | toJson }}
{{- end }}

{{/*
A pod's spec. Takes root, args, resources, secrets (keys), site (a ConfigMap), models, serves, routed, mllp and
serviceAccount (a name that replaces the release's).
*/}}
{{- define "afterward.pod" -}}
{{- $values := .root.Values -}}
{{- $kafka := $values.kafka -}}
{{- $secret := required "Set `secret` to the name of the Secret with the passwords." $values.secret -}}
{{- $models := and .models $values.models -}}
automountServiceAccountToken: {{ $values.serviceAccount.automountToken }}
{{- with .serviceAccount | default (include "afterward.serviceAccountName" .root) }}
serviceAccountName: {{ quote . }}
{{- end }}
# Else a Service named afterward would set AFTERWARD_PORT to an address.
enableServiceLinks: false
terminationGracePeriodSeconds: 40
securityContext: {{ toJson $values.podSecurityContext }}
imagePullSecrets: {{ toJson $values.image.pullSecrets }}
nodeSelector: {{ toJson $values.nodeSelector }}
tolerations: {{ toJson $values.tolerations }}
containers:
  - name: afterward
    image: "{{ required "Set `image.repository`." $values.image.repository }}:{{ $values.image.tag | default .root.Chart.AppVersion }}"
    args: {{ toJson .args }}
    resources: {{ toJson .resources }}
    securityContext: {{ toJson $values.securityContext }}
    envFrom: {{ toJson $values.envFrom }}
    env:
      {{- $env := dict "AFTERWARD_SITE" "/etc/afterward/site.toml" "AFTERWARD_RUNTIME" $values.runtime }}
      {{- $_ := set $env "AFTERWARD_KAFKA_SERVERS" (required "Set `kafka.servers`." $kafka.servers) }}
      {{- $_ = set $env "AFTERWARD_KAFKA_SECURITY_PROTOCOL" $kafka.securityProtocol }}
      {{- with $kafka.compression }}{{ $_ = set $env "AFTERWARD_KAFKA_COMPRESSION" . }}{{ end }}
      {{- with $kafka.maxMessageBytes }}{{ $_ = set $env "AFTERWARD_KAFKA_MAX_MESSAGE_BYTES" . }}{{ end }}
      {{- $secrets := .secrets }}
      {{- if hasPrefix "SASL" $kafka.securityProtocol }}
      {{- $_ = set $env "AFTERWARD_KAFKA_SASL_MECHANISM" $kafka.saslMechanism }}
      {{- $_ = set $env "AFTERWARD_KAFKA_USERNAME" (required "SASL needs `kafka.username`." $kafka.username) }}
      {{- $secrets = append $secrets "kafka-password" }}
      {{- if eq $kafka.saslMechanism "OAUTHBEARER" }}
      {{- $_ = set $env "AFTERWARD_KAFKA_OAUTH_TOKEN_URL" (required "OAUTHBEARER needs `kafka.oauthTokenUrl`." $kafka.oauthTokenUrl) }}
      {{- with $kafka.oauthScope }}{{ $_ = set $env "AFTERWARD_KAFKA_OAUTH_SCOPE" . }}{{ end }}
      {{- end }}
      {{- end }}
      {{- range $name, $file := dict "CA" $kafka.caFile "CERT" $kafka.certFile "KEY" $kafka.keyFile }}
      {{- if $file }}
      {{- $_ = required "Kafka's certificate files need `filesSecret`." $values.filesSecret }}
      {{- $_ = set $env (printf "AFTERWARD_KAFKA_%s_FILE" $name) (printf "/etc/afterward-secrets/%s" $file) }}
      {{- end }}
      {{- end }}
      {{- if .mllp }}
      {{- $mllp := $values.mllp }}
      {{- $_ = required "MLLP has no authentication: set `mllp.allow` or `mllp.caFile`." (or (join "," $mllp.allow) $mllp.caFile) }}
      {{- $_ = set $env "AFTERWARD_MLLP_PORT" "2575" }}
      {{- with $mllp.allow }}{{ $_ = set $env "AFTERWARD_MLLP_ALLOW" (join "," .) }}{{ end }}
      {{- range $name, $file := dict "CA" $mllp.caFile "CERT" $mllp.certFile "KEY" $mllp.keyFile }}
      {{- if $file }}
      {{- $_ = required "TLS for MLLP needs `mllp.certFile`." $mllp.certFile }}
      {{- $_ = required "MLLP's certificate files need `filesSecret`." $values.filesSecret }}
      {{- $_ = set $env (printf "AFTERWARD_MLLP_%s_FILE" $name) (printf "/etc/afterward-secrets/%s" $file) }}
      {{- end }}
      {{- end }}
      {{- end }}
      {{- if $models }}{{ $_ = set $env "AFTERWARD_MODELS" "/models" }}{{ end }}
      {{- range $name, $value := merge $env $values.env }}
      - { name: {{ quote $name }}, value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }} }
      {{- end }}
      {{- range $secrets }}
      - name: AFTERWARD_{{ upper . | replace "-" "_" }}
        valueFrom:
          secretKeyRef: { name: {{ quote $secret }}, key: {{ . }}, optional: {{ hasSuffix "-token" . }} }
      {{- end }}
    volumeMounts:
      - { name: tmp, mountPath: /tmp }
      - { name: site, mountPath: /etc/afterward, readOnly: true }
      {{- if $values.filesSecret }}
      - { name: files, mountPath: /etc/afterward-secrets, readOnly: true }
      {{- end }}
      {{- if $values.siteVolume }}
      - { name: site-volume, mountPath: /etc/afterward-volume, readOnly: true }
      {{- end }}
      {{- if $models }}
      - { name: models, mountPath: /models, readOnly: true }
      {{- end }}
    {{- if .routed }}
    # The ingress keeps routing requests until it learns that the pod is terminating.
    lifecycle: { preStop: { exec: { command: [sleep, "5"] } } }
    {{- end }}
    {{- if .serves }}
    ports:
      - { name: http, containerPort: 8750 }
      {{- if .mllp }}
      - { name: mllp, containerPort: 2575 }
      {{- end }}
    # A service responds only after connecting to its servers. A later outage fails readiness, not liveness.
    startupProbe:
      { httpGet: { path: /healthz, port: http }, periodSeconds: 5, timeoutSeconds: 4, failureThreshold: 120 }
    livenessProbe:
      { httpGet: { path: /healthz, port: http }, periodSeconds: 20, timeoutSeconds: 10, failureThreshold: 6 }
    readinessProbe:
      { httpGet: { path: /readyz, port: http }, periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 3 }
    {{- end }}
volumes:
  - { name: tmp, emptyDir: {} }
  - { name: site, configMap: { name: {{ quote .site }} } }
  {{- with $values.filesSecret }}
  - { name: files, secret: { secretName: {{ quote . }} } }
  {{- end }}
  {{- with $values.siteVolume }}
  - {{ merge (dict "name" "site-volume") . | toJson }}
  {{- end }}
  {{- if $models }}
  - {{ merge (dict "name" "models") $values.models | toJson }}
  {{- end }}
{{- end }}
