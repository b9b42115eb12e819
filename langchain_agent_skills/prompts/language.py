"""Just enough about languages to tell a model which one to search in, and to know small talk from a request."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from langchain_agent_skills.skill import Skill

_SAMPLED_SKILLS = 15
_SAMPLED_CHARACTERS = 200
_GOOD_SHARE = 0.25
_WORD = re.compile(r"[^\W_]+")
_LATIN_WORD = re.compile(r"[a-z\u00df-\u024f\u1e00-\u1eff]+")
_OTHER_LETTER = re.compile(r"[^\W\d_a-zA-Z\u00aa-\u024f\u1e00-\u1eff]")
# By the first word of a letter's Unicode name. Greek, Thai and most others are named after their language.
_LANGUAGE_OF_SCRIPT = {
    "CJK": "Chinese",
    "HIRAGANA": "Japanese",
    "KATAKANA": "Japanese",
    "HANGUL": "Korean",
    "CYRILLIC": "Russian",
    "DEVANAGARI": "Hindi",
}
_COMMON_WORDS = {
    "English": "the and to of for with this that is are it my me i you a an in on from when use how what can do please",
    "Spanish": "el la los las de del que y en un una para por con es mi este esta estos cómo necesito quiero",
    "French": "le la les de des du que et en un une pour avec est mon ma mes ce cette ces dans je comment",
    "German": "der die das und ein eine einen für mit ist mein meine diese dieses ich bitte wie von zu den aus",
    "Portuguese": "o os de da dos que e em um uma para com é meu minha este esta estes não como preciso",
    "Italian": "il la le gli di che e un una per con è mio questo questa questi della come",
    "Dutch": "de het een en van voor met ik mijn deze dit naar hoe",
}
_WORDS_OF = {language: frozenset(words.split()) for language, words in _COMMON_WORDS.items()}
_UNKNOWN = "another language"

_SMALL_TALK_WORDS = """
    a again ahead all alright amazing and any appreciate appreciated are awesome brilliant bye can carry cheers continue
    cool correct d did do does done else enough everything exactly excellent fine for go going good goodbye got great
    hello help helped helpful helps hey hi hmm how i is it job just k keep let ll looks lot love m makes many me more
    morning much need needed never mind next nice no nope not nothing now oh ok okay on one perfect please pls proceed
    really retry right s see sense so sorry sounds stop super sure thank thanks that the then there this thx to try ty
    understood very wait was we well what wonderful work worked works wow yeah yep yes you your yup
    bien bitte continua continúa continuez d'accord danke gracias grazie ja merci beaucoup muchas nein non obrigado
    obrigada oui schön sí sigue vale vielen dank weiter
    большое да дальше нет привет продолжай спасибо хорошо 감사합니다 고마워 계속 네
"""
_SMALL_TALK = frozenset(_SMALL_TALK_WORDS.split())
_UNSPACED_SMALL_TALK = re.compile(
    "(?:非常|谢谢|謝謝|感谢|多谢|辛苦|继续|繼續|接着|下一步|可以|明白|知道|收到|没问题|不错|不用|再见|太棒"
    "|ありがとう|ございます|ございました|どうも|続けて|ください|お願いします|はい|いいえ|[好的了啦吧嗯哦是对行请你您很太])+"
)


def is_small_talk(text: str) -> bool:
    """Tell whether a message, such as "thanks" or "go on", names no topic."""
    words = (found[0].lower() for found in _WORD.finditer(text))
    return all(word in _SMALL_TALK or word.isdigit() or _UNSPACED_SMALL_TALK.fullmatch(word) for word in words)


def language_of(text: str) -> str | None:
    """Guess a text's language from its script and its commonest words. Return None if nothing tells."""
    text = unicodedata.normalize("NFKC", text[:_SAMPLED_CHARACTERS]).lower()
    words = _LATIN_WORD.findall(text)
    letters = _OTHER_LETTER.findall(text)
    # Text in other scripts is full of English terms, so one of its letters counts as a word.
    if len(letters) > len(words):
        scripts = Counter(unicodedata.name(letter, "CJK").split()[0] for letter in letters)
        if "HIRAGANA" in scripts:
            return "Japanese"
        script = scripts.most_common(1)[0][0]
        return _LANGUAGE_OF_SCRIPT.get(script, script.title())
    scores = {language: len(common.intersection(words)) for language, common in _WORDS_OF.items()}
    best = max(scores, key=scores.__getitem__)
    if scores[best]:
        return best
    return None if all(word.isascii() for word in words) else _UNKNOWN


def languages_of_library(skills: Sequence[Skill]) -> tuple[str, ...]:
    """Return the languages in which a good share of the descriptions are written, commonest first."""
    sample = skills[:: max(len(skills) // _SAMPLED_SKILLS, 1)]
    votes = Counter(language_of(skill.description) or "English" for skill in sample)
    common = [language for language, count in votes.most_common() if count >= _GOOD_SHARE * len(sample)]
    return tuple(language for language in common if language != _UNKNOWN)
