# From the repository's root: docker build -f deploy/docker/Dockerfile -t ilstd:1.2.0 .
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
COPY . /src
RUN python -m venv /opt/ilstd \
 && /opt/ilstd/bin/pip install --no-cache-dir "/src[backup]" \
 && /opt/ilstd/bin/pip uninstall --yes pip setuptools \
 && install -m 755 /src/deploy/docker/entrypoint.sh /opt/ilstd/bin/entrypoint
# The directory's name tells this build's kernels from any other's on a volume.
RUN NUMBA_CACHE_DIR="/opt/ilstd/kernels/build-$(date +%s%N)" \
    /opt/ilstd/bin/python -c "from ilstd_core.warmup import warm_up; warm_up()"

FROM ${BASE}
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/ilstd ilstd \
 && install -d -o ilstd -g ilstd /var/lib/ilstd /var/backups/ilstd
COPY --from=build /opt/ilstd /opt/ilstd
ENV PATH=/opt/ilstd/bin:$PATH \
    HOME=/var/lib/ilstd \
    ILSTD_DATA_DIR=/var/lib/ilstd/data \
    ILSTD_LISTEN=[::]:50051 \
    ILSTD_METRICS=[::]:9464
USER 10001:10001
WORKDIR /var/lib/ilstd
VOLUME /var/lib/ilstd
EXPOSE 50051 9464
HEALTHCHECK --interval=10s --timeout=10s --start-period=5m CMD ["python", "-c", "import http.client, os, sys; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['ILSTD_METRICS'].rpartition(':')[2])); c.request('GET', '/healthz'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["entrypoint"]
CMD ["serve"]
