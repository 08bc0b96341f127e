"""Masks the secrets that show in text by what stands around them, or by their own form.

The text may come from any file, so each pattern takes time in proportion to its length.
"""

import re

from xprobe.masking.names import is_secret, looks_random, may_name_secret

MASK = "***"

# Well-known services begin their tokens with these. DuckDB reads this pattern too.
TOKEN_PREFIXES = (
    r"hf_|gh[pousr]_|github_pat_|glpat-|[sr]k[-_]|xox[abeprs]-|xapp-|AIza|ya29\.|pypi-|npm_|nvapi-|"
    r"gsk_|r8_|hvs\.|dckr_pat_|wandb_v1_|dapi|AKIA|ASIA|eyJ"
)
_TOKEN = re.compile(rf"(?<![\w-])(?:{TOKEN_PREFIXES})[\w-]{{12,}}(?:\.[\w-]{{8,}})*", re.ASCII)
# Whatever these match is masked, apart from their first group.
_INTRODUCED = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----).*?(?=-----END|\Z)",
        r"(hooks\.slack\.com/services/|discord\.com/api/webhooks/)[\w/-]+",
        r"""(?i)(\bauthorization\\?["']?[:=] ?\\?["']?(?:bearer|basic|token|apikey) +)"""
        r"""(?!\$)[^\s"'\\]+""",
        r"(\bBearer +)(?=[\w.~+/-]{0,200}[0-9])[\w.~+/=-]{8,}",
        r"""(?i)(\bauthorization: ?(?:digest|negotiate|ntlm|oauth|aws[\w-]{0,20}) +)[^'\n]+""",
        r"""(\bCookie: ?)[^"'\n]+""",
        r"""(?i)(\b(?:password|identified by) +')(?<!-password ')[^'"\s][^']*""",
    )
]
_URL = re.compile(r"""([a-zA-Z]{0,5}://)((?:(?!://)[^\s"<>])+)""")
# This matches a login with no scheme, as in Go's `user:password@tcp(host)/db`, but not a container
# image's `name:tag@sha256:…`.
_LOGIN = re.compile(r"""(?<![^\s="'])([\w.-]+:)(?!//)[^\s"'@]{1,200}(?=@(?!sha\d+:)[\w.-])""")
# This matches a name before its value: `name=`, `["name"] = `, `"name": `, a header's `Name: `, or
# `"--name", ` in a list. The colons of selectors and of C++ do not match, as no space follows them.
_NAME = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]++)"""
    r"""(?:(?:\\*+["']\]?)? ?=(?!=) ?|\\*+["'] ?: *|: +|(?i:(?<=\w\w-key|-token|zation)):(?!:)"""
    r"""|(?P<comma>\\*+["'], ?)(?=\\*+["'](?!-)))"""
)
# These are the ways in which a shell writes `'` inside single quotes.
_QUOTE_IN_QUOTES = r"""'"'"'|'\\''"""
# This matches the value after a name: quoted, in braces, in brackets or bare.
_VALUE = re.compile(
    rf"""(?P<quote>{_QUOTE_IN_QUOTES}|\\*+["'])"""
    rf"""(?P<quoted>(?:(?!(?P=quote))(?:\\.|.)|(?=(?P=quote)["\\])(?:{_QUOTE_IN_QUOTES}))*)"""
    r"""|\{(?P<braced>[^{}"':]*+)\}|\[(?P<listed>[^\[\]]*+)\]"""
    # A separator ends the value only before a space or another name.
    r"""|(?P<bare>(?![{\[]|\*\*\*)(?:\$\{\w+\}|\\[^"']|[^\s"'\\,;&}]"""
    r"""|[,;&}](?![\w.-][\w .-]{0,40}=|[\s&"'}]|\Z))+)""",
    re.DOTALL,
)
# After `Authorization:`, the scheme stays readable.
_SCHEME_THEN_MASK = re.compile(rf"(?i:bearer|basic|token) +\$|[\w-]{{1,20}} +{re.escape(MASK)}")


def mask_patterns(text: str, is_command: bool) -> str:
    """Masks logins, headers, private keys, named values and well-known tokens in text."""
    if "@" in text:
        text = _URL.sub(_mask_url, text)
        if is_command:
            text = _LOGIN.sub(rf"\1{MASK}", text)
    for pattern in _INTRODUCED:
        text = pattern.sub(rf"\1{MASK}", text)
    return _TOKEN.sub(_mask_token, _mask_named_values(text, is_command))


def _mask_token(found: re.Match[str]) -> str:
    """Masks a word that begins as a token does, if the rest of it looks like a token too.

    A name such as `hf_hub_download` lacks a token's long run of letters and digits.
    """
    is_token = re.search("[A-Za-z0-9]{16}", found[0]) or looks_random(found[0], 20)
    return MASK if is_token else found[0]


def _mask_url(found: re.Match[str]) -> str:
    """Masks the password in a URL, and the user's name too if that is the secret."""
    scheme, rest = found.groups()
    login, at, place = rest.rpartition("@")
    # A password may hold `@` and `/` unescaped, but a port or a path is no login.
    if not at or re.match(r"[^:@]*[/?#]|[^:@]*:[0-9]+[/?#,]|\[", login):
        return found[0]
    user, colon, _ = login.partition(":")
    # To HTTP and Redis, a name with no password is itself the secret.
    if looks_random(user, 20) or (not colon and scheme.startswith(("http", "redis"))):
        user = MASK
    password = f":{MASK}" if colon else ""
    return f"{scheme}{user}{password}@{place}"


def _mask_named_values(text: str, is_command: bool) -> str:
    """Masks each value that follows the name of a secret, as in `token=…` or `"password": "…"`."""
    pieces, done, at = [], 0, 0
    while named := _NAME.search(text, at):
        name, at = named["name"], named.end()
        if not may_name_secret(name):
            continue
        if name.lower().endswith("authorization") and _SCHEME_THEN_MASK.match(text, at):
            continue
        if named["comma"] and not (name.startswith("-") or name.isupper()):
            continue
        if not (value := _VALUE.match(text, at)):
            continue
        group = value.lastgroup or 0
        is_in_url = text[named.start() - 1 : named.start()] in ("?", "&")
        is_argument = is_command or is_in_url or name.startswith("-") or name.isupper()
        if is_secret(name, value[group], is_argument):
            pieces += [text[done : value.start(group)], MASK]
            done = value.end(group)
        at = value.end(group)
    return "".join([*pieces, text[done:]])
