"""One attempt at a job."""

from dataclasses import dataclass

from luigi_mapreduce.stages import merge
from luigi_mapreduce.stages.pipeline import Advance, Pipeline
from luigi_mapreduce.store.output import Manifest, Output
from luigi_mapreduce.views.report import render


@dataclass
class Run:
    """A pipeline, and what Merge makes of it."""

    pipeline: Pipeline
    presentation: merge.Presentation
    occasion: merge.Occasion
    manifest: Manifest
    output: Output

    def publish(self, advance: Advance = lambda _: None) -> merge.Work:
        """Merge."""
        pipeline = self.pipeline
        pipeline.store.remove(set(pipeline.store.names()) - pipeline.targets())
        work = pipeline.work()
        self.manifest.remote = work.remote_fingerprint
        with self.output.publishing(self.manifest) as publication, pipeline.recording():
            merge.merge(pipeline.kernel, work, self.presentation, self.occasion, publication, render, advance)
        return work
