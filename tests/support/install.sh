#!/bin/sh
# Installs whichever of Redis, PostgreSQL, PgBouncer, Java, Maven and aiokafka's build dependencies is missing.
# The tests fetch Kafka with Maven.
set -eu

missing=""
command -v redis-server >/dev/null || missing="$missing redis-server"
command -v initdb >/dev/null || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || missing="$missing postgresql"
command -v pgbouncer >/dev/null || [ -x /usr/sbin/pgbouncer ] || missing="$missing pgbouncer"
command -v javac >/dev/null || missing="$missing openjdk-25-jdk-headless"
command -v mvn >/dev/null || missing="$missing maven"
command -v openssl >/dev/null || missing="$missing openssl"
command -v cc >/dev/null || missing="$missing gcc libc6-dev"
! command -v apt-get >/dev/null || [ -e /usr/include/zlib.h ] || missing="$missing zlib1g-dev"
[ -n "$missing" ] || exit 0

if ! command -v apt-get >/dev/null; then
    echo "These tests need the equivalents of Debian's$missing. Install them, and run this again." >&2
    exit 1
fi
[ "$(id -u)" = 0 ] && sudo="" || sudo="sudo"
$sudo apt-get update -qq
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing
