"""A stand-in for Tekton's controller, as it behaves with `coschedule: disabled`.

It makes its TaskRuns and pods with the code that predicts them. Where it differs from Tekton:

- It has no webhook. What Tekton would refuse to store is stored, and then fails. Defaults are not written to a run.
- A result that a pod does not report is made up, so that the tasks that need it can run.
- It plays the controllers of custom tasks too: see `customruns`. Of the resolvers it plays only `cluster`.
- Cancelling a run also cancels its child pipelines, where Tekton v1.15.0 stays at PipelineRunCouldntCancel.
- A graceful stop shows in the status at once. Tekton may show it only when the running tasks have ended.
- It does not mark pods ready or stop their sidecars. Simulated kubelets need neither.
"""

from moorage.sandbox.standin.controller import StandIn

__all__ = ["StandIn"]
