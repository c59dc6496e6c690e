"""Every credential here is made up. `§` stands for one, and must come out as `***`."""

import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tracer.model.masking.code import mask_code, mask_line
from tracer.model.masking.command import mask_command
from tracer.model.masking.text import mask_text

PLAIN, RANDOM, HEX = "correcthorse", "q7Zr2LmX9vKp4TbW8nYc3HsD6fGj1aEu5R", "0a1b2c3d4e" * 4


def planted(template, secret):
    return template.replace("§", secret), template.replace("§", "***")


@pytest.mark.parametrize("secret", [PLAIN, "Tr0ub4dor-3", "p@ss/w0rd+#!x", HEX])
@pytest.mark.parametrize(
    "template",
    [
        "python train.py --hf-token § --lr 0.1",
        "python train.py --api_key=§ --apiKey § -password § --db-pass § --client-secret=§",
        "python train.py wandb.api_key=§ +db.password=§ ++hub.token=§ lr=3",
        "env HF_TOKEN=§ PGPASSWORD=§ AWS_SECRET_ACCESS_KEY=§ API_KEY_PROD=§ python x.py",
        "eval --model_args pretrained=gpt2,token=§,dtype=float16",
        "python x.py --opts WANDB.API_KEY § SOLVER.LR 0.1",
        "job --db postgresql://me:§@db.example:5432/runs --cache=redis://:§@cache/0",
        "job 'https://example.com/data?id=7&access_token=§&page=2'",
        """job --config '{"lr": 1, "api_key": "§", "db": {"password": "§"}}'""",
        r"""job '{"inner": "{\"token\": \"§\"}"}'""",
        """python -c 'import hub; hub.login(token="§"); train(token=token)'""",
        """sh -c 'HF_TOKEN=§ python x.py --password § --auth-token "§" --lr 3'""",
        "curl -H 'Authorization: Bearer §' -u me:§ --header 'X-Api-Key: §'",
        "sshpass -p § ssh node7",
        "jupyter lab --ServerApp.token=§",
    ],
)
def test_arguments(template, secret):
    words, expected = (shlex.split(each) for each in planted(template, secret))
    assert mask_command(words) == expected


def test_a_value_is_masked_to_the_end_of_its_argument():
    words = ["--password=two words, 'quoted'", "--password", "1234", "--token", "-Ab3dEf9h"]
    assert mask_command(words) == ["--password=***", "--password", "***", "--token", "***"]


@pytest.mark.parametrize(
    "command",
    [
        "serve --max-tokens 512 --max_new_tokens=64 --max-num-batched-tokens 8192 --max-token 9",
        "train tokenizer=meta-llama/Llama-3.1-8B --tokenizer-name bert-base --token-budget 4000000",
        "train --eos-token '</s>' pad_token=[PAD] --mask_token MASKED --num_key_value_heads 8",
        f"train /cache/snapshots/{HEX}/model.bin --revision {HEX} --out /tmp/{RANDOM}/x",
        "train --token-file /run/secrets/hf --password-env DB_PASS --credentials ~/gcp/key.json",
        "train --label-key sentence1 metric_key=eval_loss --key model.layers.12.weight",
        "train --use-auth-token train.py --no-auth data --token --verbose --first-pass greedy",
        "train --author me --keyword cats --passes 3 --secret-dim 128 auth=false api_key=$KEY",
        "train s3://bucket/a@b http://node7:8080/x@y git@example.com:a/b.git --user 1000:1000",
        "train --model Wav2Vec2ForSequenceClassification -r 123e4567-e89b-12d3-a456-426614174000",
        "python -u -m torch.distributed.run --nproc-per-node 2 --rdzv-endpoint node7:29400 -p 80",
    ],
)
def test_arguments_that_people_need_stay(command):
    assert mask_command(shlex.split(command)) == shlex.split(command)


@pytest.mark.parametrize(
    "secret",
    [
        *(prefix + RANDOM for prefix in ("", "hf_", "ghp_", "sk-", "sk-ant-api03-", "glpat-")),
        "hf_" + "a" * 34,
        "AKIA" + "MADEUP23" * 2,
        "xoxb-" + "123456789-" * 2 + "madeup",
        "eyJ" + "madeUpHead.eyJmadeUpBody.madeUpMark",
    ],
)
def test_what_looks_issued_needs_no_name(secret):
    assert mask_text(f"cannot use {secret}, sorry") == "cannot use ***, sorry"
    assert mask_command(["job", secret]) == ["job", "***"]
    assert mask_code(f"Client('{secret}')") == "Client('***')"


@pytest.mark.parametrize(
    "template",
    [
        "Invalid device string: 'password=§'",
        "401 for https://§@example.com/repo.git",
        "the token § has expired; its password is §",
        "fetch https://example.com/x?X-Amz-Signature=§&n=1",
        "config {'secret': '§', 'api_keys': [***]}",
        "-----BEGIN RSA PRIVATE KEY-----§-----END RSA PRIVATE KEY-----",
    ],
)
def test_messages(template):
    text, expected = planted(template, HEX)
    assert mask_text(text.replace("[***]", "['a1', 'b2']")) == expected


@pytest.mark.parametrize(
    "text",
    [
        "mat1 and mat2 shapes cannot be multiplied (2x3 and 4x5)",
        "Could not run 'aten::key' with dispatch key: SparseCPU; unexpected token: comma",
        "Optimizer.step#AdamW.step",
        "next_token 12, token=512, the password is missing",
        "triton_poi_fused_add_mul_native_layer_norm_0",
        "_ZN2at6native16DispatchStubImpl12get_call_ptrE",
    ],
)
def test_messages_that_people_need_stay(text):
    assert mask_text(text) == text


@pytest.mark.parametrize("secret", [PLAIN, "two words#1"])
@pytest.mark.parametrize(
    "template",
    [
        'PASSWORD = "§"',
        "self.api_key: str = b'§'",
        'os.environ["HF_TOKEN"] = "§"',
        'def connect(host="db", password="§", user="me"): pass',
        'config = {"user": "me", "secret": "§", "name": "run"}',
        'token = os.environ.get("HF_TOKEN", "§")',
        'x = os.getenv("DB_PASSWORD", "§")',
        'password = args.password or "§"',
        'password = "§" if mode == "prod" else "§"',
        'if password == "§" and mode == "train": pass',
        'API_KEYS = [\n    "§",\n    "§"\n    "§",\n]',
        'password = SecretStr("§")',
        'get(url, auth=("me", "§"), timeout=3000)',
        'server.login(user, "§")',
        'parser.add_argument("--hf-token", help="for the hub", default="§")',
        'run(["job", "--password", "§", "--name", "first"])',
        'secret = """§"""',
        'text = \'{"password": "§"}\'',
        '!hub login --token "§"',
    ],
)
def test_code(template, secret):
    code, expected = planted(template, secret)
    assert mask_code(code) == expected


@pytest.mark.parametrize(
    "code",
    [
        "login(token=args.token, password=password)",
        'token = os.environ["HF_TOKEN"]',
        'password = getpass("Password: ")',
        'token = tokenizer("some words", return_tensors="pt")',
        'tokenizer.pad_token = "<pad>"; max_tokens = 100000',
        'next_token = logits[:, -1].argmax(); key = "attention"',
        'headers = {"Authorization": f"Bearer {token}"}',
        'url = f"postgresql://{user}:{password}@{host}/db"',
        'columns = ["token", "label"]',
        'if not token:\n    print("nothing # at all")',
        f'load("gpt2", revision="{HEX}")',
    ],
)
def test_code_that_people_need_stays(code):
    assert mask_code(code) == code


def test_comments_go_and_lines_stay():
    code = "a = 1  # it's one\n# two\nsecret = '''x\ny'''  # three\npin_password = 123456"
    assert mask_code(code) == "a = 1\n\nsecret = '''***\n'''\npin_password = ***"


def test_a_line_may_be_cut_short_or_begin_inside_a_string():
    assert mask_line('connect(password="correcth…') == 'connect(password="***'
    assert mask_line('--password correcthorse """ % x  # why') == '--password *** """ % x'


PIECES = [*"\"'\\\n#=:,()[]{}@ -%!", '"""', "token", "password", "://", "-c", "if", "x", RANDOM]


@settings(max_examples=300, derandomize=True)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_any_text_keeps_its_lines(text):
    for mask in (mask_text, mask_code):
        assert mask(text).count("\n") == text.count("\n")
    assert len(mask_command(["python", *text.split(" ")])) == 2 + text.count(" ")
