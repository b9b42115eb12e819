"""An agent for many tenants, on any number of workers that share PostgreSQL and a bucket, but no disk."""

import json
import os
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import Body, Depends, FastAPI, HTTPException, UploadFile
from fastapi.responses import JSONResponse, Response, StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from langchain.agents import create_agent
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.store.postgres.aio import AsyncPostgresStore
from langgraph.types import Command

from langchain_agent_skills import BUNDLED_SKILLS, SkillError, SkillToolkit, StoreSource
from langchain_agent_skills.testing import ScriptedModel, tool_call

TENANT_BY_KEY = json.loads(os.environ["API_KEYS"])

tenants_skills = StoreSource()
toolkit = SkillToolkit(
    BUNDLED_SKILLS,
    tenants_skills,
    tenant=lambda runtime: runtime.context["tenant"],
    workspace_root=os.environ["WORKSPACE_ROOT"],
    workspace_tools=True,
    approval=True,
)


def stand_in(messages):
    """A script in place of a model: it runs the first line of the user's message, and repeats the result."""
    if messages[-1].type == "tool":
        return messages[-1].text
    return tool_call("run_workspace_command", command=messages[-1].text.splitlines()[0])


@asynccontextmanager
async def lifespan(app):
    async with (
        AsyncPostgresSaver.from_conn_string(os.environ["DATABASE_URL"]) as saver,
        AsyncPostgresStore.from_conn_string(os.environ["DATABASE_URL"]) as store,
    ):
        await saver.setup()
        await store.setup()
        model = os.environ.get("MODEL") or ScriptedModel(stand_in)
        app.state.agent = create_agent(model, middleware=[toolkit.middleware()], checkpointer=saver, store=store)
        yield


app = FastAPI(lifespan=lifespan)
app.add_exception_handler(SkillError, lambda _, error: JSONResponse({"detail": str(error)}, 400))
app.add_exception_handler(FileNotFoundError, lambda _, error: JSONResponse({"detail": str(error)}, 404))


def authenticate(key: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str:
    if key.credentials not in TENANT_BY_KEY:
        raise HTTPException(401)
    return TENANT_BY_KEY[key.credentials]


Tenant = Annotated[str, Depends(authenticate)]


def thread_id(tenant: str, thread: str) -> str:
    """A checkpointer knows no tenants, so the id that it gets names the tenant too."""
    return json.dumps([tenant, thread])


@app.post("/threads/{thread}/files")
def upload(tenant: Tenant, thread: str, file: UploadFile):
    toolkit.workspace(thread_id(tenant, thread), tenant=tenant).write(file.filename, file.file.read())


@app.get("/threads/{thread}/files")
def list_files(tenant: Tenant, thread: str):
    return toolkit.workspace(thread_id(tenant, thread), tenant=tenant).files()


@app.get("/threads/{thread}/files/{name:path}")
def download(tenant: Tenant, thread: str, name: str):
    content = toolkit.workspace(thread_id(tenant, thread), tenant=tenant).read(name)
    return Response(content, media_type="application/octet-stream")


@app.post("/threads/{thread}/messages")
def send(tenant: Tenant, thread: str, content: Annotated[str | list[dict], Body(embed=True)]):
    return stream(tenant, thread, {"messages": [{"role": "user", "content": content}]})


@app.post("/threads/{thread}/decisions")
def decide(tenant: Tenant, thread: str, decisions: dict[str, dict]):
    """Takes a decision, such as `{"type": "approve"}`, for each interrupt id. With none, it resumes after a crash."""
    resume = {interrupt_id: {"decisions": [decision]} for interrupt_id, decision in decisions.items()}
    return stream(tenant, thread, Command(resume=resume) if resume else None)


def stream(tenant: str, thread: str, agent_input: Any) -> StreamingResponse:
    config = {"configurable": {"thread_id": thread_id(tenant, thread)}, "metadata": {"tenant": tenant}}
    options = {"context": {"tenant": tenant}, "stream_mode": ["messages", "custom", "updates"], "durability": "sync"}

    async def events():
        async for mode, data in app.state.agent.astream(agent_input, config, **options):
            if mode == "messages" and data[0].type != "tool" and data[0].text:
                yield {"text": data[0].text}
            elif mode == "custom" and data.get("type") == "skill_output":
                yield {"output": data["text"]}
            elif mode == "updates":
                for pause in data.get("__interrupt__", ()):
                    yield {"interrupt": pause.id, "request": pause.value["action_requests"][0]}

    return StreamingResponse((json.dumps(event) + "\n" async for event in events()), media_type="application/x-ndjson")


@app.post("/skills")
async def upload_skills(tenant: Tenant, file: UploadFile):
    diagnostics = await tenants_skills.aput(await file.read(), tenant=tenant, store=app.state.agent.store)
    return [str(diagnostic) for diagnostic in diagnostics]


@app.delete("/tenant")
async def erase(tenant: Tenant):
    saver = app.state.agent.checkpointer
    saved = saver.alist(None, filter={"tenant": tenant})
    for each in {checkpoint.config["configurable"]["thread_id"] async for checkpoint in saved}:
        await saver.adelete_thread(each)
    await toolkit.aerase(tenant, store=app.state.agent.store)
