"""The stand-ins under which the bench runs without a GPU or llama.cpp."""

import shutil
import subprocess
import sys
from pathlib import Path

# One script plays every program, by the name that it is called. $MOCK is the directory of the
# state that they share, and $FAULT names something for them to get wrong.
MOCK_PROGRAM = r"""
import json, os, signal, struct, sys, time

MIB = 1 << 20
name, args, env = os.path.basename(sys.argv[0]), sys.argv[1:], os.environ
state, fault, stats = env["MOCK"], env.get("FAULT"), env.get("GREENBOOST_STATS")
graphs = "GGML_CUDA_DISABLE_GRAPHS" not in env
with open(state + "/calls", "a") as file:
    call = dict(name=name, args=args, held=os.path.exists(state + "/held"),
                env=sorted(key for key in env if key.startswith(("GREENBOOST", "LD_PRELOAD"))))
    file.write(json.dumps(call) + "\n")

def use_vram(size):
    with open(f"{state}/{os.getpid()}", "w") as file:
        file.write(str(700 * MIB + size))
    os.rename(f"{state}/{os.getpid()}", state + "/used")

def write_stats():
    spills = "GREENBOOST_VRAM" in env or call["held"] and "GREENBOOST_LINK_SPEED" not in env
    fast = spills and fault != "in-place"
    gathers = fast and fault != "cache-alone"
    json.dump(dict(
        peak_bytes=dict(vram=1, ram=MIB if spills else 0,
                        disk=3 * 10**7 * ("GREENBOOST_RAM" in env)),
        disk=dict(cache_peak_bytes=10**7, read_bytes=MIB, written_bytes=0),
        launches=dict(staged=0, prefetched=0, cached=5 * fast, gathered=3 * gathers,
                      in_place=int(fault in ("in-place", "one-in-place"))),
        probation=dict(passed=4, failed=int(fault == "probation")),
        expert_cache=dict(peak_bytes=MIB if "GREENBOOST_RAM" in env else 2 * MIB,
                          lookups=400 * fast, misses=100, fetched_bytes=386 * 10**8,
                          gathered_bytes=0),
        verify=dict(launches=8 * ("GREENBOOST_ACCEL" in env), differences=int(fault == "verify")),
    ), open(stats, "w"))

def serve(flags):
    from http.server import BaseHTTPRequestHandler, HTTPServer

    def answer(request, prompt, slot):
        wrong = stats and fault == "logits" and len(prompt) > 500 and slot == 0
        top = [dict(id=7, logprob=-len(prompt) - 1e-6 * bool(wrong))]
        speed = 50 if stats else 40 if "--cpu-moe" in args else 100
        speed -= 5 * ("GREENBOOST_RAM" in env and fault == "slow-disk")
        timings = dict(predicted_per_second=speed, prompt_per_second=900)
        if "--spec-type" in args and fault != "no-drafts":
            accepted = 0 if fault == "bad-drafts" else 20 - bool(stats and fault == "other-drafts")
            timings.update(draft_n=60, draft_n_accepted=accepted)
        stride = 1 + (fault == "wanders")
        tokens = [len(prompt) + 1 + stride * at for at in range(request["n_predict"])]
        return dict(id_slot=slot, content="w7", timings=timings, tokens=tokens,
                    completion_probabilities=[dict(id=7, top_logprobs=top)] * request["n_predict"])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self, reply={}):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if stats and fault == "crash":
                print("illegal address", file=sys.stderr)
                os._exit(1)
            if "filename" in request:
                open(flags["--slot-save-path"] + request["filename"], "a").close()
                return self.do_GET()
            if self.path == "/models/unload":
                return self.do_GET()
            if stats and fault != "in-place":
                log = sys.stdout if "--models-dir" in flags else sys.stderr
                print("the fast path is in use", file=log, flush=True)
            prompt = request["prompt"]
            if isinstance(prompt[0], list):
                return self.do_GET([answer(request, one, slot) for slot, one in enumerate(prompt)])
            self.do_GET(answer(request, prompt, request.get("id_slot", 0)))

        def log_message(self, *_):
            pass

    if "GREENBOOST_LINK_SPEED" in env:
        print("greenboost: reporting the real size", file=sys.stderr)
    if env.get("GREENBOOST_LOG") == "debug":
        for model in ("0x10", "0x20")[: 1 + (fault == "draft-spills")]:
            print(f"of the weights at {model}, 9 tensors have spilled,",
                  int(fault == "mtp-spills"), "of them for drafting", file=sys.stderr)
    if stats and fault == "leftover":
        open(env["GREENBOOST_LEDGER"] + ".record", "w").close()
    use_vram((2000 if stats else 2100) * MIB)
    signal.signal(signal.SIGTERM, lambda *_: (use_vram(0), stats and write_stats(), os._exit(0)))
    HTTPServer((flags["--host"], int(flags["--port"])), Handler).serve_forever()

def write_trace(path):
    # Of one layer's eight experts, each token uses the pair after the last token's.
    scores = [expert // 2 == token % 4 for token in range(512) for expert in range(8)]
    with open(path, "wb") as file:
        file.write(3 * struct.pack("4i4096f64f", 0, 512, 8, 1, *scores, *[0] * 64))

def run_torch_job(program, job, *numbers):
    tests = dict(steps=["eager", "graph"], compiled=["eager", "compiled"], generate=["answer"],
                 images=["first-image", "vae", "later-images"],
                 offloads=["by-hand-3", "diffusers-leaf"]).get(job, ["training"])
    print("A library's chatter")
    for order, test in enumerate(tests):
        seconds = (2 + 2 * order) if stats else (4 - order) if job == "offloads" else 1
        wrong = fault == ("wrong-step" if stats else "wrong-" + test)
        print("warm-up", test, 50, "aa")
        print("step", test, seconds - 0.5, "bb")
        print("step", test, seconds + 0.5, "xx" if wrong else "cc")
    if job == "offloads":
        print("unfit by-hand-12")
    if tests == ["training"]:
        print("result weights", "xx" if stats and fault == "wrong-weights" else "dd")
    print("peak", 3000 * MIB * (fault != "cut-short"))

def run_job(words):
    job = dict(word.split("=") for word in words)
    job = {key: int(value) if value.isdigit() else value for key, value in job.items()}
    with open(state + "/jobs", "a") as file:
        file.write(json.dumps(job | dict(shim=bool(stats))) + "\n")
    if "save" in job:
        open(job["save"], "w").close()
        return print("first_token 2.5\nrow 1 0 aa\nspeed context 1\ndone", flush=True)
    if "trace" in job:
        write_trace(job["trace"])
    if "restore" in job:
        open(job["restore"]).close()
    if job["drafted"] and fault == "draft-crash":
        sys.exit("no drafts")
    offloaded = job.get("cpu-experts", 0) + 3 - job.get("gpu-layers", 3)
    vram = 2000 if stats else 2100 - 10 * offloaded
    vram -= 200 * (fault == "short-peer" and offloaded == 2)
    threads, share = job["threads"], job["cpu-share"]
    if share and fault == "share-crash":
        sys.exit("no share")
    if job["cache"]:
        vram = 1700 + job["cache"]
        gain = 10 - abs(share - 50) / 5 - abs(threads - 12) if fault == "slow-link" else -share / 5
        speeds = 900, 30 + gain * bool(share)
    elif offloaded:
        speeds = 1000 - threads, (25 - abs(threads - 12)) / (2 if fault == "slow-ram" else 1)
    else:
        speeds = (1984, 50) if stats else (2000, 100)
    use_vram(vram * MIB * (fault != "blind-nvml"))
    time.sleep(0.2)
    use_vram(0)
    print("first_token 2.5\nrow 1 0", "cc" if stats and fault == "timed-logits" else "aa")
    for test, key, speed in zip(("prompt", "decode"), ("prompt", "steps"), speeds):
        print(f"speed {test} {speed}\n" * job["rounds"] * bool(job[key]), end="")
    print("done", flush=True)

if name == "greenboost" and args[0] == "plan":
    rates = [dict(hit_rate=0.5, tokens_per_second=25), dict(hit_rate=1, tokens_per_second=100)]
    sides = dict(greenboost=dict(tokens_per_second=60, hit_rates=rates),
                 engine=dict(tokens_per_second=20))
    plan = dict(bytes_per_second=dict(link=1e10), sampling_seconds=0, empty=sides, full=sides)
    sys.exit(print(json.dumps(plan)))
elif name == "greenboost":
    end = args.index("--")
    for flag, value in zip(args[1:end:2], args[2:end:2]):
        env["GREENBOOST_" + flag[2:].upper().replace("-", "_")] = value
    os.execv(args[end + 1], args[end + 1:])
elif name == "card" and args[0] == "take":
    open(state + "/taken", "w").close()
    print("taken", int(args[1 if fault == "refused" else 2][:-1]) * MIB, flush=True)
    sys.stdin.read()
    os.unlink(state + "/taken")
elif name == "timed" and "GREENBOOST_HEADROOM" in env:
    for taken, rounds, speed in (False, 6, 50), (True, 8, 30), (False, 10, 49):
        while os.path.exists(state + "/taken") != taken:
            time.sleep(0.01)
        print(f"speed decode {speed}\n" * rounds, end="", flush=True)
    print("row 1 0 aa")
elif name == "timed" and fault == "stopped":
    print("first_token 2.5\nrow 1 0 aa", flush=True)
    # Asked once: an orphan's parent is whoever adopted it, which must not be signalled.
    bench = os.getppid()
    signal.signal(signal.SIGTERM, lambda *_: (os.kill(bench, signal.SIGTERM), sys.exit()))
    os.kill(bench, signal.SIGTERM)
    time.sleep(60)
elif name == "card":
    print("name Mock GPU\nbus_id 0000:01:00.0\nbest 10000000000\nmean 9000000000")
    if args[0] == "hold":
        open(state + "/held", "w").close()
    print("free", 80 << 30, flush=True)
    if args[0] == "hold":
        sys.stdin.read()
        os.unlink(state + "/held")
elif name == "python":
    run_torch_job(*args[1:])
elif name == "llama-server":
    serve(dict(zip(args, args[1:])))
elif name == "logits" and len(args) == 1:
    print("gpu", int(fault != "no-gpu"))
    print("expert_cache 1" * (fault != "no-cache"))
    print("features CUDA : X = 1 | CPU : SSE3 = 1 |", "" if fault == "scalar" else "AVX2 = 1 |")
elif name == "logits":
    if stats and graphs and fault == "crash" and "gpt-oss" in args[1]:
        sys.exit("illegal address")
    wrong = not graphs and fault in ("logits" if stats else None, "unsteady")
    print("row 5 4 aa\nrow 5 5", "cc" if wrong else "bb")
    if args[-1].startswith("prompt="):
        print("text\n see the | Louvre")
elif "more=1" in args:
    for line in sys.stdin:
        run_job([*args[2:], *line.split()])
else:
    run_job(args[2:])
if stats:
    write_stats()
"""

MOCK_NVML = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int gpu;

int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned int *count) { *count = 2; return 0; }
int nvmlSystemGetDriverVersion(char *text, unsigned int size)
{
	return snprintf(text, size, "580.1") < 0;
}
int nvmlDeviceGetHandleByPciBusId_v2(const char *id, void **device)
{
	*device = &gpu;
	return strcmp(id, "0000:01:00.0") ? 6 : 0;
}
int nvmlDeviceGetMemoryInfo(void *device, unsigned long long *memory)
{
	char path[4096];
	FILE *file;
	int found;

	snprintf(path, sizeof(path), "%s/used", getenv("MOCK"));
	file = fopen(path, "r");
	found = fscanf(file, "%llu", &memory[2]);
	fclose(file);
	return device == &gpu && found == 1 ? 0 : 2;
}
"""


def install_mocks(top: Path) -> Path:
    """Makes llama/, build/, python and nvml.so in `top`."""
    programs = ["llama/bin/llama-bench", "llama/bin/llama-server", "build/greenboost", "python"]
    programs += [f"build/bench/{name}" for name in ("card", "logits", "timed")]
    for name in programs:
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(f"#!{sys.executable} -IS\n{MOCK_PROGRAM}")
        (top / name).chmod(0o755)
    architectures = ("qwen3", "qwen3moe", "gpt-oss", "deepseek2", "qwen35", "qwen35moe")
    (top / "llama/bin/libllama.so").write_text("".join(f"{name}\0" for name in architectures))
    (top / "llama/bin/libllama-common.so").write_text("draft-mtp\0")
    compile_it = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", str(top / "nvml.so")]
    subprocess.run(compile_it, input=MOCK_NVML, text=True, check=True)
    # Any library will do for the one that is preloaded.
    shutil.copy(top / "nvml.so", top / "build/libgreenboost_cuda.so")
    return top
