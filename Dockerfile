# The image is built on this one, but holds only its Python and what that links to.
# Any Debian or Ubuntu image will do that has Python 3.11 or later, as `python3`, with venv.
ARG BASE=docker.io/library/python:3.13-slim

# A stage of its own, so that a new version number does not rebuild the dependencies.
FROM ${BASE} AS requirements
COPY pyproject.toml /
RUN python3 -c 'import tomllib; project = tomllib.load(open("/pyproject.toml", "rb"))["project"]; \
print(*project["dependencies"], sep="\n")' >/requirements.txt

FROM ${BASE} AS build
RUN python3 -m venv /tools && python3 -m venv --without-pip /opt/rbln-operator
ENV PIP_PYTHON=/opt/rbln-operator/bin/python PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/constraints.txt
COPY --from=requirements /requirements.txt /
COPY constraints.txt deploy/image/assemble.py /
RUN /tools/bin/pip install --no-compile --requirement /requirements.txt \
    && /opt/rbln-operator/bin/python /assemble.py dependencies /layers/dependencies \
    && /opt/rbln-operator/bin/python /assemble.py python /layers/python
COPY . /src
RUN /tools/bin/pip install --no-compile --no-deps --root /layers/code /src \
    && /opt/rbln-operator/bin/python /assemble.py code /layers/code

FROM scratch
COPY --from=build /layers/python /
COPY --from=build /layers/dependencies /
COPY --from=build /layers/code /
ENV PATH=/opt/rbln-operator/bin:/usr/local/bin:/usr/bin:/bin PYTHONUNBUFFERED=1
# A number, so that the kubelet can tell that it is not root. Any other works as well.
USER 65532:65532
ENTRYPOINT ["rbln-operator"]
CMD ["run"]
