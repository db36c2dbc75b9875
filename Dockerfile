# One image for the operator, the load generator and the simulator.
ARG BASE=docker.io/library/python:3.13-slim
FROM ${BASE}

ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1
ENTRYPOINT ["inferbench"]

# Dependencies and the build backend have their own layer, so a source change rebuilds in seconds
# and with no network. pip compiles the bytecode, which a read-only root filesystem could not keep.
# Official Python images ship the standard library without it.
COPY requirements.txt /src/
RUN python -m venv /opt/venv \
    && pip install --no-cache-dir --disable-pip-version-check --timeout 120 -r /src/requirements.txt hatchling \
    && python -m compileall -q -x '/(test|site-packages)/' "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
    && echo 'inferbench:x:65532:65532::/tmp:/sbin/nologin' >>/etc/passwd \
    && echo 'inferbench:x:65532:' >>/etc/group

COPY . /src/
RUN pip install --no-cache-dir --disable-pip-version-check --no-index --no-deps --no-build-isolation /src

USER 65532:65532
