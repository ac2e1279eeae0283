groups:
  - name: stackcheck
    rules:
      - alert: CudaFails
        expr: stackcheck_finding{severity="error", waived="false"} > 0
        annotations:
          summary: "{{ $labels.instance }}: run `stackcheck explain {{ $labels.code }}`"
      - alert: CudaWillNotSurviveReboot
        expr: stackcheck_finding{code=~".*-after-reboot|setting-not-saved|uvm-not-ready-at-boot"} > 0
      # A check that was killed, or never started, leaves the old file in place.
      - alert: CudaNotChecked
        expr: time() - node_textfile_mtime_seconds{file=~".*stackcheck.prom"} > 900
