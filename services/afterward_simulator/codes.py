"""The standard codes that the simulated hospital uses."""

from typing import NamedTuple

ICD10 = "http://hl7.org/fhir/sid/icd-10-cm"
LOINC = "http://loinc.org"
RXNORM = "http://www.nlm.nih.gov/research/umls/rxnorm"
SNOMED = "http://snomed.info/sct"
THO = "http://terminology.hl7.org/CodeSystem/"


class Term(NamedTuple):
    """A FHIR coding with its display text."""

    system: str
    code: str
    text: str


class Tumour(NamedTuple):
    """A tumour type, with its sampling weight `share` and the only `sex` that has it, if any."""

    term: Term
    share: int
    sex: str | None
    pace: float
    """The rate of progression once metastatic, relative to the average tumour."""


TUMOURS = (
    Tumour(Term(ICD10, "C34.90", "Lung cancer"), 21, None, 1.2),
    Tumour(Term(ICD10, "C50.919", "Breast cancer"), 15, "female", 0.7),
    Tumour(Term(ICD10, "C18.9", "Colon cancer"), 16, None, 0.9),
    Tumour(Term(ICD10, "C61", "Prostate cancer"), 12, "male", 0.7),
    Tumour(Term(ICD10, "C25.9", "Pancreatic cancer"), 8, None, 1.5),
    Tumour(Term(ICD10, "C16.9", "Stomach cancer"), 8, None, 1.3),
    Tumour(Term(ICD10, "C67.9", "Bladder cancer"), 7, None, 1.0),
    Tumour(Term(ICD10, "C56.9", "Ovarian cancer"), 5, "female", 0.9),
    Tumour(Term(ICD10, "C54.1", "Endometrial cancer"), 4, "female", 0.9),
    Tumour(Term(ICD10, "C71.9", "Brain tumour"), 4, None, 1.1),
)
BRAIN = TUMOURS[-1]
METASTASES = (
    Term(ICD10, "C78.7", "Liver metastasis"),
    Term(ICD10, "C79.51", "Bone metastasis"),
    Term(ICD10, "C78.00", "Lung metastasis"),
)

CIRRHOSES = (Term(ICD10, "K70.30", "Alcoholic cirrhosis"), Term(ICD10, "K74.60", "Cirrhosis"))
ASCITES = Term(ICD10, "R18.8", "Ascites")
VARICES = Term(ICD10, "I85.10", "Oesophageal varices")
ENCEPHALOPATHY = Term(ICD10, "K76.82", "Hepatic encephalopathy")
PERITONITIS = Term(ICD10, "K65.2", "Spontaneous bacterial peritonitis")
HEPATORENAL = Term(ICD10, "K76.7", "Hepatorenal syndrome")
PORTAL_HYPERTENSION = Term(ICD10, "K76.6", "Portal hypertension")

HEART_FAILURE = Term(ICD10, "I50.22", "Chronic systolic heart failure")
DIABETES = Term(ICD10, "E11.9", "Type 2 diabetes")
KIDNEY_DISEASE = Term(ICD10, "N18.4", "Chronic kidney disease, stage 4")
COPD = Term(ICD10, "J44.9", "Chronic obstructive pulmonary disease")
HYPERTENSION = Term(ICD10, "I10", "Hypertension")

ACUTE_ILLNESSES = (
    Term(ICD10, "J18.9", "Pneumonia"),
    Term(ICD10, "N39.0", "Urinary tract infection"),
    Term(ICD10, "A41.9", "Sepsis"),
    Term(ICD10, "E86.0", "Dehydration"),
    Term(ICD10, "L03.90", "Cellulitis"),
    Term(ICD10, "N17.9", "Acute kidney injury"),
)
ACUTE_HEART_FAILURE = Term(ICD10, "I50.23", "Acute on chronic systolic heart failure")
FOR_CHEMOTHERAPY = Term(ICD10, "Z51.11", "Admission for chemotherapy")
FOR_SURGERY = Term(ICD10, "K40.90", "Inguinal hernia")

CHEMOTHERAPY = Term(SNOMED, "367336001", "Chemotherapy")
PARACENTESIS = Term(SNOMED, "89305009", "Paracentesis")
ONCOLOGY = Term(SNOMED, "394593009", "Medical oncology")
GENERAL_MEDICINE = Term(SNOMED, "394802001", "General medicine")
PALLIATIVE = Term(SNOMED, "363676003", "Palliative intent")
CURATIVE = Term(SNOMED, "373808002", "Curative intent")

RESPONSIVENESS = Term(LOINC, "67775-7", "Level of responsiveness")
ALERT = Term(LOINC, "LA9340-6", "Alert")
VERBAL = Term(LOINC, "LA17108-4", "Verbal")

PRESCRIPTIONS = frozendict(
    {
        HEART_FAILURE: (Term(RXNORM, "4603", "furosemide"), Term(RXNORM, "20352", "carvedilol")),
        ASCITES: (Term(RXNORM, "9997", "spironolactone"),),
        VARICES: (Term(RXNORM, "8787", "propranolol"),),
        ENCEPHALOPATHY: (Term(RXNORM, "6218", "lactulose"),),
        DIABETES: (Term(RXNORM, "6809", "metformin"),),
        HYPERTENSION: (Term(RXNORM, "17767", "amlodipine"),),
        COPD: (Term(RXNORM, "69120", "tiotropium"),),
        **dict.fromkeys(METASTASES, (Term(RXNORM, "7052", "morphine"),)),
    }
)

CDC_RACE = "urn:oid:2.16.840.1.113883.6.238"
RACES = frozendict(
    {
        Term(CDC_RACE, "2106-3", "White"): 64,
        Term(CDC_RACE, "2054-5", "Black or African American"): 22,
        Term(CDC_RACE, "2028-9", "Asian"): 11,
        Term(CDC_RACE, "1002-5", "American Indian or Alaska Native"): 3,
    }
)

PAYER_TYPOLOGY = "https://nahdo.org/sopt"
MEDICARE = Term(PAYER_TYPOLOGY, "1", "Medicare")
MEDICAID = Term(PAYER_TYPOLOGY, "2", "Medicaid")
PRIVATE = Term(PAYER_TYPOLOGY, "5", "Private insurance")
SELF_PAY = Term(PAYER_TYPOLOGY, "81", "Self-pay")

FACILITIES = ("Example General Hospital", "Example Riverside Hospital", "Example Cancer Centre")
CANCER_CENTRE = 2

GIVEN_NAMES = (
    "Alder Aspen Birch Briar Cedar Clover Fern Hazel Heron Juniper Lark Laurel Linden Maple Olive Reed Robin "
    "Rowan Sage Sorrel Teal Willow Wren Yarrow"
)
FAMILY_NAMES = (
    "Sampleton Testwell Mockford Fakeley Demoworth Placeholder Examplesby Fictionby Madeup Notreal Pretendle "
    "Simulacre Dummyfield Synthwick Standin Specimen"
)
CLINICIANS = tuple(f"Dr {letter}. Example" for letter in "ABCDEFGHI")
"""Three per facility, in the order of FACILITIES."""
