# Any image with Python 3.11 or later, as `python3`, and its venv module.
ARG BASE=docker.io/library/python:3.13-slim

FROM ${BASE} AS build
RUN python3 -m venv /opt/rbln-operator
COPY . /src
# pip compiles what it installs, which the read-only root would prevent later.
RUN /opt/rbln-operator/bin/pip install --no-cache-dir --constraint /src/constraints.txt /src \
    && /opt/rbln-operator/bin/pip uninstall --yes pip setuptools

FROM ${BASE}
COPY --from=build /opt/rbln-operator /opt/rbln-operator
ENV PATH=/opt/rbln-operator/bin:/usr/local/bin:/usr/bin:/bin PYTHONUNBUFFERED=1
# A number, so that the kubelet can tell that it is not root. Any other works as well.
USER 65532:65532
ENTRYPOINT ["rbln-operator"]
CMD ["run"]
