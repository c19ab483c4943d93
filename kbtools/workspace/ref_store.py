"""Put artifacts in use under names, and find the one that a name stands for."""

from contextlib import suppress

from kbtools.console.messages import argument
from kbtools.console.progress import log
from kbtools.errors import BadInput, KbtoolsError, MissingArtifact
from kbtools.workspace.artifact import Artifact, recorded_inputs
from kbtools.workspace.folder import WorkspaceFolder
from kbtools.workspace.kinds import GRAPH, ROLES, stages_of
from kbtools.workspace.refs import CURRENT, History, Ref, validate_name


class RefStore(WorkspaceFolder):
    """The refs of a workspace and their history. Use it through `Workspace`.

    A ref has a role, such as "conceptnet" or "run", and a name. Roles that have one artifact in use name it `CURRENT`.
    """

    def require(self, role: str, name: str = CURRENT) -> Artifact:
        """Return the artifact in use under a name. `prune` spares it for as long as this object lives.

        Raises:
            MissingArtifact: If there is none, or it or an input has been deleted. The message names the command to run.
        """
        ref = Ref(self.root, role, name)
        if not ref.exists():
            for_name = "" if name == CURRENT else f" for {name!r}"
            remedy = ROLES[role].how_to_make()
            raise MissingArtifact(f"The workspace {self.root} has no {role}{for_name}. Run: {remedy}")
        with self._leasing() as lease:
            artifact = self._resolve(ref)
            lease(artifact.id)
        return artifact

    def lookup(self, role: str, name: str = CURRENT) -> Artifact | None:
        """Return the artifact in use under a name, or None where `require` would raise `MissingArtifact`."""
        try:
            return self.require(role, name)
        except MissingArtifact:
            return None

    def names(self, role: str) -> list[str]:
        """Return the names in use for a role, leaving out those whose artifact has been deleted."""
        return [ref.name for ref in self.refs_of(role) if not ref.read() or self._stored_target(ref)]

    def resolve_name(self, role: str, name: str | None) -> str:
        """Return `name` if it is in use for a role or, given None, the only name that is.

        Raises:
            MissingArtifact: If there is no such name.
            BadInput: If `name` is None and there are several.
        """
        names = self.names(role)
        if name is not None and Ref(self.root, role, name).exists():
            return name
        if not names:
            broken = self.refs_of(role)
            self.require(role, broken[0].name if broken else CURRENT)  # raises, with the remedy
        if name is not None:
            raise MissingArtifact(f"No {role} is called {name!r}. Choose from: {', '.join(names)}.")
        if len(names) > 1:
            raise BadInput(f"This workspace has several {role}s: {', '.join(names)}. Name one with {argument(role)}.")
        return names[0]

    def graph_id(self) -> str | None:
        """Return the id of the graph in use, as far as it can be traced. It may be damaged or deleted."""
        lineage = Ref(self.root, "conceptnet", CURRENT).lineage()
        stages = self._graph_stages(lineage) if lineage else []
        return next((stage for stage in stages if stage.startswith(f"{GRAPH.name}/")), None)

    def refs_of(self, role: str, retired: bool = False) -> list[Ref]:
        """Return every ref of a role, even a damaged one. `retired` adds those that `remove_ref` took out of use."""
        paths = [*(self.refs / role).glob("*"), *(self.root / "history" / role).glob("[!.]*")]
        names = sorted({path.name for path in paths if path.is_file()})
        refs = [Ref(self.root, role, name) for name in names]
        return [ref for ref in refs if ref.exists() or (retired and not ref.history().lineage)]

    def all_refs(self) -> list[Ref]:
        """Return the refs of every role, retired ones included."""
        return [ref for role in ROLES for ref in self.refs_of(role, retired=True)]

    def check(self, ref: Ref) -> None:
        """Raise the faults that `require` works around: a damaged ref, or a deleted stage after the graph."""
        in_use = self._resolve(ref)
        if ref.read() is None:
            raise KbtoolsError(f"{ref.path} is damaged. Run: {self.spell_command('restore', in_use.id)}")
        if ref.read() != in_use.id:
            raise KbtoolsError(f"A stage after {in_use.id} has been deleted. Rerun the command that built it.")

    def set_ref(self, role: str, name: str, artifact: Artifact) -> None:
        """Put an artifact in use under a name. If that replaces another, log which, and how to get it back."""
        ref = Ref(self.root, role, validate_name(name))
        if ref.read() == artifact.id:
            return  # so that finished work can be asked for in a read-only workspace
        self._move(ref, artifact)

    def remove_ref(self, role: str, name: str) -> None:
        """Take the artifact that a name stands for out of use. Like anything replaced, it can be restored."""
        ref = Ref(self.root, role, name)
        if ref.exists():
            self._move(ref, None)

    def _move(self, ref: Ref, artifact: Artifact | None) -> None:
        """Point a ref at an artifact or at nothing, and record in its history what that replaces."""
        lineage = list(dict.fromkeys(ancestor.id for ancestor in artifact.lineage())) if artifact else []
        # A graph that gains embeddings is still in use.
        still_in_use = [stage.id for stage in artifact.stages()] if artifact else []
        with self.lease.pruning_paused():
            history = ref.history()
            previous = self._stored_target(ref)
            replaced = [old for old in history.replaced if old not in (previous, *lineage[:1])]
            companions = dict(history.companions)
            displaced = None if previous in still_in_use else previous
            if displaced:
                replaced.insert(0, displaced)
                companions[displaced] = self._companions(ref)
            companions = {old: companions[old] for old in replaced if companions.get(old)}
            ref.write(History(lineage, replaced, companions))
        if displaced:
            self._log_replacement(ref, displaced, artifact)

    def _companions(self, ref: Ref) -> dict[str, str]:
        """Return the ids that a ref's companion roles have under its name, such as a dataset's features."""
        ids = {role: Ref(self.root, role, ref.name).read() for role in ROLES[ref.role].companions}
        return {role: artifact_id for role, artifact_id in ids.items() if artifact_id}

    def _stored_target(self, ref: Ref) -> str | None:
        """Return the id that a ref stands for, if that artifact is still stored, damaged or not."""
        if not ref.exists():
            return None
        with suppress(KbtoolsError):
            return self._resolve(ref).id
        lineage = ref.lineage()
        return lineage[0] if lineage and (self.artifacts / lineage[0]).exists() else None

    def _log_replacement(self, ref: Ref, old_id: str, new: Artifact | None) -> None:
        if ref.name == CURRENT:
            # The latest features are also a dataset's, and the message about that dataset's ref is enough.
            others = [other for other in self.refs_of(ref.role, retired=True) if other != ref]
            if any(old_id in (other.read(), *other.history().replaced[:1]) for other in others):
                return
        old = old_id
        with suppress(KbtoolsError):
            old = Artifact.open(self.artifacts / old_id).describe()
        sentences = [f"No longer in use: the {ref.label}, {old}."]
        if new:
            sentences.append(f"It is replaced by {new.describe()}.")
        if ref.role in ("dataset", "run"):
            sentences.append(f"To keep both, give each its own {argument('name')}.")
        log.warning("%s To get it back, run: %s", " ".join(sentences), self.spell_command("restore", old_id))

    def _resolve(self, ref: Ref) -> Artifact:
        """Open a ref's artifact. A graph whose index or embeddings were deleted stays in use without them."""
        lineage = ref.lineage()
        if not lineage:
            raise KbtoolsError(f"{ref.path} is damaged. Delete that file and rerun the command that built it.")
        candidates = self._graph_stages(lineage) if ref.role == GRAPH.role else lineage[:1]
        for candidate in candidates:
            try:
                artifact, *_ = Artifact.open(self.artifacts / candidate).lineage()  # opens every input too
                return artifact
            except MissingArtifact as error:
                missing = error
        raise MissingArtifact(
            f"The {ref.label} cannot be used: {missing} If that is not enough, make it again with "
            f"{ROLES[ref.role].how_to_make()}. To give it up, delete the file {ref.path}"
        )

    def _graph_stages(self, lineage: list[str]) -> list[str]:
        """Return the ids of the index, embeddings and graph in use, as far as they can be traced."""
        stages = list(lineage)
        while len(stages) < len(stages_of("conceptnet")):
            inputs = recorded_inputs(self.artifacts / stages[-1])
            if not inputs:
                break
            stages += inputs.values()
        if not stages[-1].startswith("graph/"):
            # Earlier versions kept no history, so a deleted stage breaks the trail. With one graph there is no doubt.
            graphs = self.stored_ids("graph/*")
            if len(graphs) == 1:
                stages += graphs
        return stages
