#!/bin/sh
# Writes random passwords to .env, for docker-compose.yml, and prints the worklist's link.
# Existing passwords are kept, since the data in the volumes depends on them.
set -eu

file="${1:-$(dirname "$0")/../../.env}"
umask 077
touch "$file"
for name in POSTGRES_PASSWORD REDIS_PASSWORD GRAFANA_PASSWORD INGEST_TOKEN WORKLIST_TOKEN; do
    grep -q "^$name=." "$file" && continue
    [ -z "$(tail -c 1 "$file")" ] || echo >>"$file"
    echo "$name=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')" >>"$file"
done
echo "Once it is up, the worklist is at http://127.0.0.1:8750/?token=$(sed -n 's/^WORKLIST_TOKEN=//p' "$file" | tail -n 1)"
