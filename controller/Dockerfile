# The controller alone. Build it from the project's root: docker build -f controller/Dockerfile .
ARG BASE_IMAGE=python:3.12-slim
FROM ${BASE_IMAGE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
COPY . .
RUN python3 -m venv /opt/venv \
    && /opt/venv/bin/pip install ./controller -c constraints.txt \
    && /opt/venv/bin/pip uninstall --yes pip setuptools

FROM ${BASE_IMAGE}
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1 BITBANDIT_DATA_DIR=/data
# Any user may write to /data, since a platform may choose the user itself.
RUN useradd --uid 10001 --user-group bitbandit && install -d -o bitbandit -g bitbandit -m 1777 /data
COPY --from=build /opt/venv /opt/venv
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8001
ENTRYPOINT ["bitbandit"]
CMD ["controller", "--help"]
