# From the top of the clone: docker build --file examples/service/Dockerfile --tag skills-service .
# The base needs Python 3.11 or later with venv. Add the programs that your skills call, such as git or Node.
ARG BASE_IMAGE=python:3.13-slim
FROM ${BASE_IMAGE}

# For an index of your own, or a proxy that has its own certificate authority. They apply only to the build.
ARG PIP_INDEX_URL
ARG PIP_CERT
ARG UV_DEFAULT_INDEX
ARG SSL_CERT_FILE

COPY pyproject.toml README.md LICENSE /src/
COPY skills /src/skills
COPY langchain_agent_skills /src/langchain_agent_skills
# Bytecode is compiled here, because a read-only root cannot keep it.
RUN python3 -m venv /opt/venv \
    && /opt/venv/bin/pip install --quiet --no-cache-dir uv \
    && /opt/venv/bin/uv pip install --quiet --no-cache --compile-bytecode --python /opt/venv "/src[remote,s3]" \
        fastapi uvicorn python-multipart langgraph-checkpoint-postgres "psycopg[binary]" \
    && useradd --create-home --uid 10001 service
COPY --chmod=644 examples/service/service.py /opt/service.py

ENV PATH=/opt/venv/bin:$PATH UVICORN_HOST=0.0.0.0
# A number, since Kubernetes cannot tell from a name that the user is not root.
USER 10001
WORKDIR /home/service
EXPOSE 8000
CMD ["uvicorn", "--app-dir", "/opt", "service:app"]
