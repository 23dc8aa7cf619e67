ARG BASE=python:3.13-slim

FROM ${BASE} AS build
RUN pip install --no-cache-dir uv
WORKDIR /src
ENV UV_PROJECT_ENVIRONMENT=/opt/moorage UV_COMPILE_BYTECODE=1 UV_LINK_MODE=copy UV_PYTHON_DOWNLOADS=never
# Only the sandbox uses py-rattler.
ARG SYNC="uv sync --frozen --no-dev --no-editable --no-install-package py-rattler"
COPY pyproject.toml uv.lock ./
RUN ${SYNC} --no-install-project
COPY README.md LICENSE ./
# The bundled demo is a link to an example.
COPY examples examples
COPY src src
RUN ${SYNC}

FROM ${BASE}
COPY --from=build /opt/moorage /opt/moorage
ENV PATH=/opt/moorage/bin:$PATH
# A number, since the kubelet cannot check runAsNonRoot against a name.
USER 65532:65532
EXPOSE 8080 9443
ENTRYPOINT ["moorage"]
CMD ["controller", "--metrics-listen=:8080"]
