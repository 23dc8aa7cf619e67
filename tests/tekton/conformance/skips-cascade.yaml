# A `when` skips its own task only. Missing results and an empty matrix also skip what follows.
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata: {name: run}
spec:
  params: [{name: none, value: []}, {name: kinds, value: [unit, lint]}]
  pipelineSpec:
    params: [{name: none, type: array}, {name: kinds, type: array}]
    workspaces: [{name: extra, optional: true}]
    tasks:
    - name: 'off'
      when: [{input: $(workspaces.extra.bound), operator: in, values: ['true']}]
      taskSpec: {results: [{name: tag}], steps: [{image: busybox, command: ['true']}]}
    - {name: ordered, runAfter: ['off'], taskSpec: {steps: [{image: busybox, command: ['true']}]}}
    - {name: needy, params: [{name: tag, value: $(tasks.off.results.tag)}], taskSpec: {steps: [{image: busybox, command: ['true']}]}}
    - {name: dragged, runAfter: [needy], taskSpec: {steps: [{image: busybox, command: ['true']}]}}
    - name: off-anyway
      runAfter: [needy]
      when: [{input: lint, operator: notin, values: ['$(params.kinds[*])']}]
      taskSpec: {steps: [{image: busybox, command: ['true']}]}
    - {name: shielded, runAfter: [off-anyway], taskSpec: {steps: [{image: busybox, command: ['true']}]}}
    - name: guarded-by-result
      when: [{input: $(tasks.off.results.tag), operator: in, values: [v1]}]
      taskSpec: {steps: [{image: busybox, command: ['true']}]}
    - {name: after-guarded, runAfter: [guarded-by-result], taskSpec: {steps: [{image: busybox, command: ['true']}]}}
    - name: not-guarded-by-result
      when: [{input: $(tasks.off.results.tag), operator: notin, values: [v1]}]
      taskSpec: {steps: [{image: busybox, command: ['true']}]}
    - {name: after-not-guarded, runAfter: [not-guarded-by-result], taskSpec: {steps: [{image: busybox, command: ['true']}]}}
    - {name: empty, matrix: {params: [{name: item, value: ['$(params.none[*])']}]}, taskSpec: {params: [{name: item}], steps: [{image: busybox, command: ['true']}]}}
    - {name: after-empty, runAfter: [empty], taskSpec: {steps: [{image: busybox, command: ['true']}]}}
    finally:
    - name: if-it-ran
      when: [{input: $(tasks.off.status), operator: notin, values: [None]}]
      taskSpec: {steps: [{image: busybox, command: ['true']}]}
    - name: if-all-ran
      when: [{input: $(tasks.status), operator: in, values: [Succeeded]}]
      taskSpec: {steps: [{image: busybox, command: ['true']}]}
    - {name: always, taskSpec: {steps: [{image: busybox, command: ['true']}]}}
