"""Around the runner: giving a run the packages that it needs and may have, and explaining its failure."""

import asyncio
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from langchain_agent_skills import prompts
from langchain_agent_skills._util import call_maybe_async
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.packages import (
    InstallError,
    Missing,
    Needs,
    Package,
    Registry,
    as_listed,
    as_wanted,
    declared_packages,
    granted_packages,
    keys_like,
    missing_in,
    needs_of,
    unmet_python_versions,
)
from langchain_agent_skills.runners import capabilities_of
from langchain_agent_skills.runs.authorise import Answers, answers_for, as_lists, can_ask, policy_verdicts
from langchain_agent_skills.runs.kept_packages import BY_THE_MODEL, keep_packages, kept_packages, not_replaced
from langchain_agent_skills.skill import Run, RunRequest, RunResult, Skill
from langchain_agent_skills.thread import Caller, Verdict, audit

_CAREFUL_TRIES = 2


async def run_with_packages(caller: Caller, run: Run, request: RunRequest) -> RunResult:
    """Hand `request` to the runner with all its packages in its grant, and add advice to the result.

    Raises:
        SkillError: If the run could not start.
    """
    packages = _RunPackages(caller, run.pending.skill, request, await answers_for(caller, run.pending.skill))
    needs = await packages.gather()
    result = await packages.start()
    hint = await packages.explain(result)
    notes = [*result.notes, *packages.notes]
    if needs.python_versions and result.backend not in ("remote", "custom"):
        notes += [prompts.hints.other_python(script, wanted) for script, wanted in unmet_python_versions(needs).items()]
    return replace(result, hint=result.hint or hint, notes=tuple(notes))


@dataclass
class _RunPackages:
    caller: Caller
    skill: Skill | None
    request: RunRequest
    answers: Answers
    required: list[Package] = field(default_factory=list)
    """What is granted or declared. The run does not start without them."""
    optional: list[Package] = field(default_factory=list)
    typed: list[Package] = field(default_factory=list)
    """What this command installs, to be kept if that works."""
    failed: set[str] = field(default_factory=set)
    verdicts: dict[Package, Verdict] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    told: set[Package] = field(default_factory=set)

    async def gather(self) -> Needs:
        """Work out `required` and `optional`."""
        request = self.request
        declared, needs = await asyncio.to_thread(lambda: (declared_packages(request), needs_of(request)))
        self.required = granted_packages(request.grant)
        if self.skill and self.skill.is_foreign:
            declared = await self._allowed_of_foreign(declared)
        self.required += declared

        kept = await kept_packages(self.caller)
        earlier = kept.get(self.skill.name, []) if self.skill else []
        if not request.grant.is_privileged:  # what the model chose stays away from secrets
            earlier = earlier + not_replaced(kept.get(BY_THE_MODEL, []), needs.typed)
        unknown = {(registry, module.lower().replace("_", "-")) for registry, module in needs.unknown}
        self.optional = await self._allowed([*self.answers.packages(unknown), *earlier])

        has_module = capabilities_of(self.caller.config.runner).has_module
        imported = await asyncio.to_thread(lambda: [each for name, each in needs.imported if not has_module(name)])
        imported = self._not_yet_provided(imported, also=needs.typed)
        allowed = await self._allowed([*needs.typed, *imported])
        self.optional += allowed
        if request.command is not None:
            self.typed = [package for package in needs.typed if package in allowed]
            # Not those from a file: the sandbox may hide it, and its lines must not be read out.
            spelt = re.sub(r"[-_.]+", "-", request.command.lower())
            self.notes += await self._refusals([each for each in needs.typed if each.name.replace(".", "-") in spelt])
        return needs

    async def start(self) -> RunResult:
        """Call the runner. An optional package that cannot be installed is left out, before anything has run."""
        tries = 0
        while True:
            wanted = as_wanted([*self.required, *self.optional])
            grant = replace(self.request.grant, packages=wanted.python, npm=wanted.npm)
            try:
                request = replace(self.request, grant=grant)
                result: RunResult = await call_maybe_async(self.caller.config.runner, request)
            except InstallError as error:
                tries += 1
                self._leave_out_the_cause_of(error, is_careful=tries <= _CAREFUL_TRIES)
                continue
            await self._keep(BY_THE_MODEL, [package for package in self.typed if package in self.optional])
            return result

    async def explain(self, result: RunResult) -> str | None:
        """Return a hint, and arrange for the next run to have what this one turned out to lack."""
        if result.timed_out:
            return None
        missing = missing_in(result)
        advice = await self._about_packages(missing)
        if missing.has_other_source:
            advice.append(prompts.hints.OTHER_SOURCE)
        advised = [package for package in self._not_yet_provided(missing.advised) if package.key not in self.failed]
        if advised and not (advice or self.notes):
            advise = prompts.hints.must_ask if can_ask(self.caller.config) else prompts.hints.not_allowed
            advice.append(advise(self.request.skill_name, advised))
        if missing.modules and not (advice or self.notes):
            advice.append(await self._about_module(*missing.modules[-1]))
        if advice:
            return " ".join(advice)
        return None

    async def _allowed_of_foreign(self, declared: list[Package]) -> list[Package]:
        allowed = await self._allowed(declared)
        refusals = await self._refusals(declared)
        if self.request.script and any(self.verdicts[package] == "ask" for package in declared):
            raise SkillError(" ".join([prompts.tools.NOT_STARTED, *refusals]))
        self.notes += refusals
        return allowed

    async def _allowed(self, packages: Sequence[Package]) -> list[Package]:
        """Return those of `packages` that are granted, were allowed earlier, or pass the toolkit's `permissions`."""
        unjudged = []
        provided = {package.key for package in self.required}
        for package in dict.fromkeys(packages):
            if package.key in provided:
                self.verdicts[package] = True
            elif package not in self.verdicts:
                unjudged.append(package)
        answered = await self.answers.verdicts(unjudged)
        self.verdicts |= {package: answered[package] for package in unjudged if package in answered}
        unjudged = [package for package in unjudged if package not in answered]
        verdicts = await policy_verdicts(self.caller, self.skill, unjudged)
        for package in unjudged:
            if verdicts[package] is False and len(unjudged) > 1:  # one that is refused does not cost the others
                verdicts |= await policy_verdicts(self.caller, self.skill, [package])
            self.verdicts[package] = verdicts[package]
        return [package for package in packages if self.verdicts[package] is True]

    async def _refusals(self, packages: Sequence[Package]) -> list[str]:
        """Return what the model is told, once, of those of `packages` that were not allowed."""
        untold = [package for package in packages if package not in self.told]
        refused = [package for package in untold if self.verdicts[package] is False]
        undecided = [package for package in untold if self.verdicts[package] == "ask"]
        self.told.update(refused, undecided)
        texts = []
        if refused:
            await audit(self.caller, "permission", self.skill, "refused", **as_lists(refused))
            texts.append(prompts.hints.not_allowed(self.request.skill_name, refused))
        if undecided:
            texts.append(prompts.hints.must_ask(self.request.skill_name, undecided))
        return texts

    def _not_yet_provided(self, packages: Iterable[Package], also: Sequence[Package] = ()) -> list[Package]:
        provided = {package.key for package in (*self.required, *self.optional, *also)}
        return [package for package in packages if provided.isdisjoint(keys_like(package))]

    def _leave_out_the_cause_of(self, error: InstallError, is_careful: bool) -> None:
        suspects = [package for package in self.optional if package not in self.required]
        if error.packages:
            tried = {package.key for package in error.packages}
            suspects = [package for package in suspects if package.key in tried]
        if not suspects:
            raise error
        named = set(re.findall(r"@[\w.-]+/[\w.-]*\w|\w[\w.-]*\w|\w", error.cause))
        culprits = [package for package in suspects if is_careful and package.name in named] or suspects
        self.optional = [package for package in self.optional if package not in culprits]
        self.failed.update(package.key for package in culprits)
        self.notes.append(prompts.hints.not_installed(error))

    async def _about_packages(self, missing: Missing) -> list[str]:
        typed, found = missing.typed, missing.known
        if self.request.grant.is_privileged:  # the model may have steered the output, so it picks no name or version
            typed, found = [], [*found, *filter(None, map(as_listed, typed))]
        typed = [package for package in typed if package not in (*self.required, *self.optional)]
        typed = [package for package in typed if package.key not in self.failed]
        found = [package for package in self._not_yet_provided(found) if package.key not in self.failed]
        allowed = await self._allowed([*typed, *found])
        owner = self.skill.name if self.skill and self.request.script else BY_THE_MODEL
        await self._keep(BY_THE_MODEL, [package for package in typed if package in allowed])
        await self._keep(owner, [package for package in found if package in allowed])
        refusals = await self._refusals([*typed, *found])
        if allowed and all(self.verdicts[package] is True for package in typed):
            return [prompts.hints.run_again(allowed), *refusals]
        return refusals

    async def _keep(self, owner: str, packages: list[Package]) -> None:
        if packages:
            await keep_packages(self.caller, owner, packages)
            await audit(self.caller, "permission", self.skill, "allowed", **as_lists(packages))

    async def _about_module(self, registry: Registry, module: str) -> str:
        top = module.partition(".")[0]
        skills = [self.skill] if self.skill else list(self.caller.active.values())
        for skill in skills if registry == "python" else ():
            for name in await skill.list_files():
                if name.endswith(".py") and top in PurePosixPath(name).with_suffix("").parts:
                    return prompts.hints.own_module(module, skill.name, name, self.request)
        return prompts.hints.unknown_module(self.request.skill_name, registry, module, can_ask(self.caller.config))
