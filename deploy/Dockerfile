# From the top of the checkout: docker build -f deploy/Dockerfile -t hostler .
FROM python:3.11-slim-bookworm AS build
ARG EXTRAS=kubernetes,postgresql
WORKDIR /source
COPY pyproject.toml README.md ./
COPY src src
RUN python -m venv /opt/hostler \
    && /opt/hostler/bin/pip install --no-cache-dir ".${EXTRAS:+[$EXTRAS]}"

FROM python:3.11-slim-bookworm
COPY --from=build /opt/hostler /opt/hostler
# Group 0 may write too, for Compose's root that has no capabilities.
RUN useradd --uid 8470 --user-group --home-dir /var/lib/hostler hostler \
    && install -d -o hostler -g 0 -m 0770 /var/lib/hostler
ENV PATH=/opt/hostler/bin:$PATH STATE_DIRECTORY=/var/lib/hostler
USER 8470:8470
WORKDIR /var/lib/hostler
VOLUME /var/lib/hostler
EXPOSE 8470
ENTRYPOINT ["hostler"]
CMD ["run", "-c", "/etc/hostler/hostler.toml"]
