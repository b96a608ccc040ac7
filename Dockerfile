# The full image has the C compiler that aiokafka needs: it has no wheel for Python 3.15.
FROM python:3.15-trixie AS build
RUN python -m venv /opt/afterward
WORKDIR /source
# Copy the lock file first, so that a source change does not invalidate the dependency layer.
COPY requirements.lock pyproject.toml ./
RUN pip install --no-cache-dir uv \
    && uv pip install --no-cache --compile-bytecode --python /opt/afterward -c requirements.lock -r pyproject.toml --extra faust
COPY README.md LICENSE ./
COPY shared shared
COPY services services
RUN uv pip install --no-cache --compile-bytecode --python /opt/afterward --no-deps .

FROM python:3.15-slim-trixie
RUN apt-get update \
    && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home afterward \
    && install -d -o 10001 /models
COPY --from=build /opt/afterward /opt/afterward
# Libraries keep their caches in HOME. With /tmp writable, the rest may be read-only.
ENV PATH=/opt/afterward/bin:$PATH HOME=/tmp AFTERWARD_HOST=0.0.0.0 OMP_NUM_THREADS=1
USER 10001
WORKDIR /tmp
EXPOSE 8750
ENTRYPOINT ["afterward"]
CMD ["--help"]
