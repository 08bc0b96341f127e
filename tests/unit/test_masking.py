"""Tests that secrets are masked, and that all else stays readable. Every secret here is made up."""

import shlex

import pytest

from xprobe.masking import mask_command, mask_json, mask_text, suggested_command

# In each of these, `§` is where the secret goes.
COMMANDS = r"""
train --token § --lr 0.1
train --api-key=§ --apiKey § --hf_token § -password §
train --key § --secret-key-base § --db-pass § --wandb-key=§
env HF_TOKEN=§ PGPASSWORD=§ AWS_SECRET_ACCESS_KEY=§ MYSQL_PWD=§ API_KEY_PROD=§ DB_PASSWORD2=§ run
train +logger.api_key=§ hub.token=§ -Djavax.net.ssl.keyStorePassword=§
/usr/bin/mysql -uroot -p§ -P 3306
sshpass -p § ssh -p 22 host
redis-cli -p 6379 -a § ping
redis-cli config set requirepass §
redis-cli AUTH §
redis-server --requirepass § --masterauth §
docker login -u me -p § registry.example
wandb login §
curl -su me:§ --user=me:§ https://example.com
curl -H 'Authorization: Bearer §' -H 'X-Api-Key: §' -H X-Auth-Token:§ -H 'Cookie: §'
curl -H 'authorization: §'
app postgres://me:§@db:5432/x --cache=redis://:§@cache/0 https://§@example.com/repo.git
app amqp://a:§@one,amqp://b:§@two
app 'https://example.com/a?key=§&x=1&sig=§&access_token=§'
app --dsn 'me:§@tcp(db:3306)/x'
psql 'host=db password=§ dbname=x' 'password=§ host=db'
psql -c "ALTER USER me PASSWORD '§'"
app 'Server=db;Pwd=§;User Id=me' 'AccountName=a;AccountKey=§;Other=1' -o user=me,pass=§,ro=1
app --config '{"token": "§", "db": {"password":"§"}, "max_tokens": 5}'
app --config "{'api_key': '§'}"
python -c "login(token='§'); connect(password = \"§\")"
sh -c 'HF_TOKEN=§ python train.py --password § && mysql -p§; echo done'
bash -lc "export TOKEN=\"§\"; app --secret '§' --key=\"§\""
sh -c "ssh host 'app --token § --x 1'"
sh -c 'curl -d "{\"password\": \"§\"}" host'
'title: worker --token §'
python -c 'env["HF_TOKEN"] = "§"; env.setdefault("API_KEY", "§"); run(["x", "--token", "§"])'
app '{"api_keys": [§]}' 'Authorization: Negotiate §' x-api-key:§ --dbpass § redis://§@cache
openssl rsa -passin pass:§
"""
HARMLESS = r"""
serve --max-tokens 512 --tokenizer bert --key-size 16 --max_new_tokens=64 --num-keys 3
serve --eos-token '</s>' --pad_token=PAD --token-budget 4096 --sort-key name --keyspace users
serve --token-file /run/token --password-stdin in --key server.key --secret-name db --pass 2
serve --use-auth-token --port 80 --no-password db --auth true --auth-method md5 --monkey bob
serve --model meta-llama/Llama-3.1-8B-Instruct --revision 0e9e39f249a16976918f6564b8830bc894c89659
env TOKENIZERS_PARALLELISM=false PWD=/home/Me1 KEYBOARD=us mkdir -p out
psql -p5432 -h db postgres://me@db/x ssh://git@example.com/a http://host:8080/a@b
mysql -p -P3306 shop
docker run -p 80:80 app:1.2@sha256:0e9e39f249a16976918f6564b8830bc894c89659
sh -c 'app --token "$TOKEN" --key=${KEY} -H "Authorization: Bearer $TOKEN" && ls'
xprobe measure -e python:auth:login -e uprobe:libsecret:Token::parse -e span:hf_hub_download_file
"""


@pytest.mark.parametrize("line", COMMANDS.strip().splitlines())
@pytest.mark.parametrize("secret", ["opensesame", "Zq8-mD4_xv9"])
def test_a_secret_is_masked_and_nothing_else(line, secret):
    words = shlex.split(line.replace("§", secret))
    expected = shlex.split(line.replace("§", "***"))
    assert mask_command(words) == expected
    assert mask_command(expected) == expected
    assert secret not in mask_text(shlex.join(words), is_command=True)
    assert secret not in mask_text(" ".join(words), is_command=True)


@pytest.mark.parametrize("line", HARMLESS.strip().splitlines())
def test_harmless_arguments_stay(line):
    assert mask_command(shlex.split(line)) == shlex.split(line)
    assert mask_text(line, is_command=True) == line


@pytest.mark.parametrize("secret", ["xx yy", "xx'yy", 'xx"yy', "xx;yy&zz,", "-xxYy1", "xx@y/y:z"])
def test_no_part_of_an_awkward_secret_is_left(secret):
    words = ["app", "--password", secret, f"--token={secret}", f"SECRET={secret}", "last"]
    for _ in range(3):
        masked = " ".join(mask_command(words))
        assert "xx" not in masked
        assert "yy" not in masked.lower()
        assert "last" in masked
        words = ["sh", "-c", shlex.join(words)]


def test_a_password_in_a_url_may_be_unescaped():
    assert mask_text("at db://me@corp:p@ss/w'rd@db/x now") == "at db://me@corp:***@db/x now"


@pytest.mark.parametrize("prefix", ["hf_", "ghp_", "sk-proj-", "xoxb-", "AKIA", "eyJ", "glpat-"])
def test_a_well_known_token_needs_no_name(prefix):
    token = prefix + "MADEUP0" * 4
    assert mask_command(["app", token, f"--x={token}"]) == ["app", "***", "--x=***"]
    assert mask_text(f"fetch({token})") == "fetch(***)"


def test_names_and_attributes_keep_their_vague_words():
    kept = {"token": "the", "key": "user1a2b3c4d5e6f", "note": "auth: check key=a", "tokens": 3}
    assert mask_json(kept) == kept
    secret = {"env": {"HF_TOKEN": "a"}, "argv": ["x", "--key", "b"], "token": "q1W2e3R4t5Y6"}
    assert mask_json(secret) == {
        "env": {"HF_TOKEN": "***"},
        "argv": ["x", "--key", "***"],
        "token": "***",
    }


def test_a_suggested_command_says_that_it_is_masked():
    assert suggested_command(["app", "a b"]) == "app 'a b'"
    assert suggested_command(["app", "--token", "abc"], keep_secrets=True) == "app --token abc"
    keyed = suggested_command(["xprobe", "--key", "id", "--to-key=arg1", "--", "app", "--key", "k"])
    assert keyed.startswith("xprobe --key id --to-key=arg1 -- app --key '***'")
    line = suggested_command(["app", "--token", "abc"])
    assert shlex.split(line, comments=True) == ["app", "--token", "***"]
    assert "masked" in line
