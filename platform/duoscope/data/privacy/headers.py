"""What a column's header says about whether the column identifies a person.

A header is compared without its case, accents, digits and punctuation, so `PatientName`, `patient_name` and
`Patient's name 2` are alike. The words are English, German, French, Spanish, Portuguese, Italian, Dutch and Nordic,
with the commonest in Polish, Turkish, Russian, Chinese, Japanese and Korean.
"""

import re
import unicodedata
from typing import Literal

#: `personal` identifies whatever its values. A `date` does if it is exact, and a `number` if it is long and rare.
#: An `ambiguous` one does unless its values are grades or measurements. `public` is a fact about a publication.
HeaderKind = Literal["personal", "ambiguous", "date", "number", "public", "ordinary"]


def _letters(text: str) -> str:
    decomposed = unicodedata.normalize("NFKD", text.replace("#", " no ").replace("№", " no ")).casefold()
    letters = "".join(letter for letter in decomposed if letter.isalpha())
    return letters.replace("\N{LATIN SMALL LETTER DOTLESS I}", "i")


def _any_of(words: str) -> str:
    return f"(?:{'|'.join(map(_letters, words.split()))})"


# The patterns are left for `re` to compile on first use, since a search imports this module and never needs them.
_PERSON = _any_of("""
    patient patients patienten patientin paciente paziente pacjent pacjenta hasta subject participant person proband
    individual donor client mother father parent guardian spouse kin contact relative physician physicians doctor dr
    clinician radiologist pathologist ophthalmologist dermatologist cardiologist surgeon sonographer radiographer
    technician technologist nurse operator operators referrer provider consultant attending gp arzt ärztin hausarzt
    zuweiser untersucher befunder médecin docteur médico dottore arts huisarts läkare lekarz doktor пациент врач
    husband wife examiner md 患者 医生 医師 환자
""")
_NAME = _any_of("""
    name names nm fname lname mname alias surname forename initials vorname nachname familienname geburtsname
    nom prénom nombre apellido
    apellidos nome cognome sobrenome naam voornaam achternaam namn förnamn efternamn navn fornavn etternavn efternavn
    imię nazwisko soyad soyadi isim имя фамилия отчество фио 姓名 氏名 名前 名字 이름 성명
""")
_NUMBER = _any_of(
    "id ids identifier identifiant identificador no nr num number nummer numero numer code codice key ref"
)
#: Words that may stand beside the others without changing what the column is.
_FILLER = _any_of("""
    first last middle full given family maiden sur fore nick legal preferred display real other birth pt pat s n
    the of and next emergency referring performing reading requesting ordering treating responsible primary reporting
    reader annotator rater reviewer user author staff child baby record local original source external internal anon
    de del do da du di des der van y e i famille naissance completo complet primer segundo behandelnder traitant
    interpreting admitting consulting vor und
""")
_RECORD = _any_of("""
    pt pat record rec medicalrecord medrec mr chart emr ehr pacs ris insurance insurer insured member membership
    policy subscriber beneficiary medicare medicaid national nationalhealth health healthcard healthplan healthcare
    social tax citizen resident identity personal licence driverslicense account acct acc nhs chi fall akten kranken
    dossier historia cartella fiscale medical hosp ur registration
""")
_ANY_WORD = f"(?:{_PERSON}|{_NAME}|{_NUMBER}|{_FILLER})*"
#: The whole header must be made of these words, which leaves `disease_name` and `patient_age` alone.
_PERSON_OR_RECORD = f"{_ANY_WORD}(?:{_PERSON}|{_NAME}|{_RECORD}{_NUMBER}|{_NUMBER}{_FILLER}*{_RECORD}){_ANY_WORD}"

#: These are long enough to mean the same within any header.
_PERSONAL_PART = _any_of("""
    accession medicalrecord socialsecurity passport email telephone telefon teléfono telefoon phonenumber cellphone
    mobilenumber mobilephone homephone address adresse adres anschrift indirizzo endereço domicilio postcode
    postalcode zipcode postleitzahl codepostal códigopostal instanceuid studyuid seriesuid serialnumber
    versichertennummer versicherungsnummer versicherungsnr versichertennr sécuritésociale seguridadsocial
    codicefiscale personnummer fødselsnummer burgerservicenummer historiaclínica prontuário expediente courriel
    nameofphysician physicianname patientname patientcity whatsapp deviceserial healthcard idcard
    nextofkin birthplace placeofbirth geburtsort tckimlik телефон адрес снилс паспорт полис 姓名 氏名 电话 電話
    地址 住所 住址 身份证 病历号 住院号 门诊号 患者番号 カルテ番号 전화 주소 주민등록
""")
#: These count only as words of their own: `fluid` is no `uid`.
_PERSONAL_WORD = _any_of("""
    mrn ssn sin nino npi pid upn urn empi mpi uid uuid guid bsn cpr cpf dni nif nie curp pesel nir ipp nhc kvnr
    svnr ahv aadhaar uhid phone tel fax mail correo street strasse calle rue dirección zip plz cep wohnort
""")
#: These count only as the whole header: `cell_type` and `mobile_unit` are ordinary.
_PERSONAL_ALONE = _any_of("mobile handy nhs nhi readby createdby signedby reportedby referredby performedby")
_DATE_PART = _any_of("""
    birthdate birthday dateofbirth datetime timestamp geburtsdatum geburtstag gebdat geboren naissance nacimiento
    nascita nascimento geboorte födelse fødsel urodzenia doğum datum fecha studydate examdate scandate visitdate
    acquisitiondate admissiondate deathdate admittime dischtime дата рождения 日期 生日 年月日
    检查日 検査日 생년월일
""")
_DATE_WORD = _any_of("date dob dod ddn dos born tarih tarihi")
_VISIT = _any_of("""
    study studie series case visit encounter admission hadm stay episode exam examination order request specimen
    sample hospital clinic unit dicom scan report insurance untersuchung untersuchungs auftrags examen estudio
""")
_BARE_NUMBER = _any_of("idnumber idno identifier record csn fin acc acct hn fileno cell")
_VISIT_NUMBER = f".*(?:{_VISIT}{_NUMBER}?|{_NUMBER}{_FILLER}*{_VISIT})|{_BARE_NUMBER}"
#: `DR` is a doctor, or diabetic retinopathy. `MD` is also a mean deviation, and `GP` a Gleason pattern.
_AMBIGUOUS = _any_of("dr md gp first last")
_PUBLIC = r"doi|pmid|pmcid|pubmedid|cuis?|(?:pub|publication|published)(?:date|on|at)?|datepublished"


def header_kind(header: str) -> HeaderKind:
    joined = _letters(header)
    words = _words(header)
    if re.fullmatch(_PUBLIC, joined):
        return "public"
    if re.fullmatch(_AMBIGUOUS, joined):
        return "ambiguous"
    if re.search(_DATE_PART, joined) or any(re.fullmatch(_DATE_WORD, word) for word in words):
        return "date"
    if re.fullmatch(_PERSON_OR_RECORD, joined) or re.fullmatch(_PERSONAL_ALONE, joined):
        return "personal"
    if re.search(_PERSONAL_PART, joined) or any(re.fullmatch(_PERSONAL_WORD, word) for word in words):
        return "personal"
    if re.fullmatch(_VISIT_NUMBER, joined):
        return "number"
    return "ordinary"


def _words(header: str) -> list[str]:
    """Split `patientMRN_2` into `patient` and `mrn`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", header)
    return [_letters(word) for word in re.split(r"[\W\d_]+", spaced)]
