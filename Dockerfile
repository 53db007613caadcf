ARG BASE_IMAGE=python:3.12-slim
FROM ${BASE_IMAGE}

ENV PATH=/opt/venv/bin:$PATH \
    PIP_NO_CACHE_DIR=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    PYTHONUNBUFFERED=1 \
    NUMBA_CACHE_DIR=/var/cache/bitbandit \
    BITBANDIT_DATA_DIR=/data

# Any user may write to /data, since a platform may choose the user itself.
RUN useradd --uid 10001 --user-group --create-home bitbandit \
    && install -d -o bitbandit -g bitbandit -m 1777 /data \
    && install -d -o bitbandit -g bitbandit "$NUMBA_CACHE_DIR" \
    && python3 -m venv /opt/venv

# The dependencies have a layer of their own, which a change to the source leaves cached.
WORKDIR /src
COPY pyproject.toml constraints.txt ./
RUN python -c "import tomllib; \
project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
print(*project['dependencies'], *project['optional-dependencies']['postgres'], sep='\n')" \
    > requirements.txt \
    && pip install -r requirements.txt -c constraints.txt

COPY . .
RUN pip install ".[postgres]" -c constraints.txt

# Compile outside /src, so that the cache belongs to the installed package. Any user may write
# to it, because Numba reads only a cache that it can write to, and compiles again on a processor
# other than the one that built the image.
USER 10001:10001
WORKDIR /data
RUN python -c "from bitbandit_decision_maker.warm_up import warm_up; warm_up()" \
    && chmod -R a+rwX "$NUMBA_CACHE_DIR"

VOLUME /data
EXPOSE 8000 8001
ENTRYPOINT ["bitbandit"]
CMD ["--help"]
