# Set the CI/CD variable STACKCHECK_URL to stackcheck's git URL. An earlier job leaves what
# stackcheck.toml lists, such as image.tar, as an artifact.
cuda-stack:
  stage: test
  image: rust:1-bookworm
  cache:
    key: stackcheck
    paths: [.stackcheck]
    when: always
  script:
    - cargo install --git "$STACKCHECK_URL" --locked --root .stackcheck stackcheck
    - .stackcheck/bin/stackcheck gate --format junit --output stackcheck.xml --format text
  artifacts:
    when: always
    reports:
      junit: stackcheck.xml
