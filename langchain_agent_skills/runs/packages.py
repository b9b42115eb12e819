"""Around the runner: giving a run the packages that it needs and may have, and explaining its failure."""

import asyncio
import contextvars
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import PurePosixPath

from langchain_agent_skills import prompts
from langchain_agent_skills._util import call_maybe_async
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.packages import (
    InstallError,
    Needs,
    Package,
    Registry,
    as_listed,
    as_wanted,
    declared_packages,
    for_module,
    granted_packages,
    keys_like,
    needs_of,
    packages_named,
    survey_skill,
    unmet_python_versions,
)
from langchain_agent_skills.runners import capabilities_of
from langchain_agent_skills.runs.authorise import Answers, answers_for, as_lists, can_ask, policy_verdicts
from langchain_agent_skills.runs.kept_packages import BY_THE_MODEL, keep_packages, kept_packages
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
    not_installed = [name for name, package in needs.imported if package.key in packages.failed]
    hides_module = capabilities_of(caller.config.runner).hides_module
    if not_installed and (hidden := await asyncio.to_thread(lambda: sorted(set(filter(hides_module, not_installed))))):
        notes.append(prompts.hints.host_has(hidden))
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
    fetched: list[Package] = field(default_factory=list)
    """What the run's installers asked for and were allowed."""
    failed: set[str] = field(default_factory=set)
    verdicts: dict[Package, Verdict] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    told: set[str] = field(default_factory=set)
    _declared_anywhere: set[str] | None = None
    _error: Exception | None = None
    _one_question: asyncio.Lock = field(default_factory=asyncio.Lock)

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
            earlier = earlier + kept.get(BY_THE_MODEL, [])
        unknown = {(registry, module.lower().replace("_", "-")) for registry, module in needs.unknown}
        self.optional = await self._allowed([*self.answers.packages(unknown), *earlier])

        has_module = capabilities_of(self.caller.config.runner).has_module
        imported = await asyncio.to_thread(lambda: [each for name, each in needs.imported if not has_module(name)])
        imported = self._not_yet_provided(imported, also=needs.in_headers)
        self.optional += await self._allowed([*needs.in_headers, *imported])
        return needs

    async def start(self) -> RunResult:
        """Call the runner. An optional package that cannot be installed is left out, before anything has run."""
        tries = 0
        allows = partial(self._allows_from_any_loop, asyncio.get_running_loop(), contextvars.copy_context())
        while True:
            wanted = as_wanted([*self.required, *self.optional])
            grant = replace(self.request.grant, packages=wanted.python, npm=wanted.npm)
            try:
                request = replace(self.request, grant=grant, allows_package=allows)
                result: RunResult = await call_maybe_async(self.caller.config.runner, request)
            except InstallError as error:
                tries += 1
                self._leave_out_the_cause_of(error, is_careful=tries <= _CAREFUL_TRIES)
                continue
            if self.fetched:
                await audit(self.caller, "permission", self.skill, "allowed", **as_lists(self.fetched))
            if self._error:
                raise self._error
            return result

    async def explain(self, result: RunResult) -> str | None:
        """Return a hint, and arrange for the next run to have what this one turned out to lack."""
        if "python:skill_tools" in result.missing_modules:  # a package of that name would be a stranger's
            return prompts.script_tools.NO_CLIENT
        refused = packages_named(result.refused_packages)
        lacked, unknown = [], []
        for registry, module in _modules(result.missing_modules):
            if package := for_module(registry, module):
                lacked.append(package)
            else:
                unknown.append((registry, module))
        lacked = [package for package in self._not_yet_provided(lacked, also=refused) if package.key not in self.failed]

        advice = []
        if allowed := await self._allowed(lacked):
            owner = self.skill.name if self.skill and self.request.script else BY_THE_MODEL
            await keep_packages(self.caller, owner, allowed)
            await audit(self.caller, "permission", self.skill, "allowed", **as_lists(allowed))
            advice.append(prompts.hints.run_again(allowed))
        self.notes += await self._refusals(refused)
        advice += await self._refusals(lacked)
        if unknown and not (advice or self.notes):
            advice.append(await self._about_module(*unknown[-1]))
        return " ".join(advice) or None

    async def _allows_from_any_loop(
        self, loop: asyncio.AbstractEventLoop, context: contextvars.Context, key: str
    ) -> bool:
        """Answer the gateway. The application's `permissions` is called on the loop of the call, while that runs."""
        if not loop.is_running():
            return await self._allows(key)
        answer = context.copy().run(lambda: asyncio.run_coroutine_threadsafe(self._allows_in_turn(key), loop))
        return await asyncio.wrap_future(answer)

    async def _allows_in_turn(self, key: str) -> bool:
        async with self._one_question:  # installers ask for many names at once, and a function may prompt someone
            return await self._allows(key)

    async def _allows(self, key: str) -> bool:
        try:
            return any([await self._may_fetch(package) for package in packages_named([key])])
        except Exception as error:  # the application's own function failed, which it is told after the run
            self._error = error
            return False

    async def _may_fetch(self, package: Package) -> bool:
        """Tell whether an installer may have a package. The gateway knows it by its name alone."""
        if any(package.key == each.key for each in (*self.required, *self.optional, *self.fetched)):
            return True
        if package.key in await self._declared_by_own_skill():
            return True
        answered = [item for item in self.answers.given if isinstance(item, Package) and item.key == package.key]
        if self.request.grant.is_privileged and not as_listed(package):  # the model may have steered it to this name
            answered = [item for item in answered if self.answers.given[item].is_by_person]
            is_allowed = bool(await self._allowed(answered))
        else:
            is_allowed = bool(await self._allowed(answered) or await self._allowed([package]))
        if is_allowed:
            self.fetched.append(package)
        return is_allowed

    async def _declared_by_own_skill(self) -> set[str]:
        """Return the keys of what any part of the skill declares, which `request_permission` counts as granted."""
        skill = self.skill
        if skill is None or skill.path is None or skill.is_foreign:
            return set()
        if self._declared_anywhere is None:
            survey = await asyncio.to_thread(survey_skill, skill.path, skill.nested)
            self._declared_anywhere = {package.key for package in survey.declared}
        return self._declared_anywhere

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
        untold = [package for package in packages if package.key not in self.told]
        refused = [package for package in untold if self.verdicts.get(package, False) is False]
        undecided = [package for package in untold if self.verdicts.get(package) == "ask"]
        self.told.update(package.key for package in (*refused, *undecided))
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

    async def _about_module(self, registry: Registry, module: str) -> str:
        top = module.partition(".")[0]
        skills = [self.skill] if self.skill else list(self.caller.active.values())
        for skill in skills if registry == "python" else ():
            for name in await skill.list_files():
                if name.endswith(".py") and top in PurePosixPath(name).with_suffix("").parts:
                    return prompts.hints.own_module(module, skill.name, name, self.request)
        return prompts.hints.unknown_module(self.request.skill_name, registry, module, can_ask(self.caller.config))


def _modules(noted: Iterable[str]) -> list[tuple[Registry, str]]:
    """Read the modules that a run noted. It can write anything there, so each is only ever a request."""
    found = filter(None, (re.fullmatch(r"(python|npm):([@\w][\w./-]{0,200})", text) for text in noted))
    return [("npm" if each[1] == "npm" else "python", each[2]) for each in found]
