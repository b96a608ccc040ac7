"""Draw simulated patients: disease cohort, demographics, diagnoses and latent traits."""

from dataclasses import dataclass
from enum import Enum
from random import Random
from typing import NamedTuple

from afterward_simulator import codes
from afterward_simulator.codes import Term, Tumour


class DiseaseCohort(Enum):
    CANCER = "cancer"
    CIRRHOSIS = "cirrhosis"
    HEART_FAILURE = "heart failure"
    OTHER = "other"
    CHILD = "child"


_COHORT_WEIGHTS = frozendict(
    {
        DiseaseCohort.CANCER: 36,
        DiseaseCohort.CIRRHOSIS: 20,
        DiseaseCohort.HEART_FAILURE: 21,
        DiseaseCohort.OTHER: 21,
        DiseaseCohort.CHILD: 2,
    }
)
_MEAN_AGE = frozendict(
    {
        DiseaseCohort.CANCER: 65,
        DiseaseCohort.CIRRHOSIS: 57,
        DiseaseCohort.HEART_FAILURE: 73,
        DiseaseCohort.OTHER: 56,
    }
)


class OrganDysfunction(NamedTuple):
    """Dysfunction of each organ system, in standard deviations. It drives lab results and some risks."""

    kidney: float
    liver: float
    blood: float
    inflammation: float


@dataclass(frozen=True, slots=True)
class SimulatedPatient:
    """The attributes of a patient that do not change over time."""

    cohort: DiseaseCohort
    name: tuple[str, str]
    sex: str
    age: float
    race: Term
    payer: Term
    facility: int
    clinician: int
    diagnoses: tuple[Term, ...]
    """Chronic diagnoses, with the one that defines the cohort first."""
    tumour: Tumour | None
    metastatic: bool
    frailty: float
    need: float
    """Latent propensity to use the hospital, observable only through ED visits and earlier stays."""
    organs: OrganDysfunction
    height: float
    weight: float

    @property
    def service(self) -> Term:
        """The specialty that treats the patient, except in the ED."""
        return codes.ONCOLOGY if self.tumour else codes.GENERAL_MEDICINE

    def get_clinician_index(self, facility: int) -> int:
        """Return the index in `codes.CLINICIANS` of the patient's attending clinician at `facility`."""
        return 3 * facility + self.clinician % 3


def draw_patient(rng: Random) -> SimulatedPatient:
    """Draw a patient's cohort, and then attributes that are typical of it."""
    [cohort] = rng.choices(list(_COHORT_WEIGHTS), list(_COHORT_WEIGHTS.values()))
    is_child = cohort is DiseaseCohort.CHILD
    age = rng.uniform(8, 14) if is_child else min(max(rng.gauss(_MEAN_AGE[cohort], 12), 21), 95)
    sex = "female" if rng.random() < (0.35 if cohort is DiseaseCohort.CIRRHOSIS else 0.5) else "male"
    organs = OrganDysfunction(*(rng.gauss(0, 0.8) for _ in OrganDysfunction._fields))
    facility = int(rng.random() < 0.35)
    diagnoses: list[Term] = []
    tumour, metastatic = None, False
    if cohort is DiseaseCohort.CANCER:
        [tumour] = rng.choices(codes.TUMOURS, [candidate.share for candidate in codes.TUMOURS])
        sex, metastatic = tumour.sex or sex, rng.random() < 0.5
        diagnoses += [tumour.term, *rng.sample(codes.METASTASES, rng.randint(1, 2) * metastatic)]
        facility = codes.CANCER_CENTRE if rng.random() < 0.7 else facility
    elif cohort is DiseaseCohort.CIRRHOSIS:
        diagnoses += [rng.choice(codes.CIRRHOSES), *_draw_complications(rng, organs)]
    if not is_child:
        diagnoses += _draw_comorbidities(rng, cohort, organs)
    height = 85 + 5.5 * age if is_child else rng.gauss(163 if sex == "female" else 176, 6)
    return SimulatedPatient(
        cohort=cohort,
        name=(rng.choice(codes.GIVEN_NAMES.split()), rng.choice(codes.FAMILY_NAMES.split())),
        sex=sex,
        age=age,
        race=rng.choices(list(codes.RACES), list(codes.RACES.values()))[0],
        payer=_draw_payer(rng, age),
        facility=facility,
        clinician=3 * facility + rng.randrange(3),
        diagnoses=tuple(diagnoses),
        tumour=tumour,
        metastatic=metastatic,
        frailty=rng.gauss((age - 65) / 50, 0.6),
        need=rng.gauss(0, 1),
        organs=organs,
        height=height,
        weight=(17.5 if is_child else 26.5) * rng.lognormvariate(0, 0.14) * (height / 100) ** 2,
    )


def _draw_complications(rng: Random, organs: OrganDysfunction) -> list[Term]:
    """Draw the complications of a patient with cirrhosis."""
    ascites = rng.random() < 0.45
    probabilities = {
        codes.ASCITES: float(ascites),
        codes.VARICES: 0.38,
        codes.ENCEPHALOPATHY: 0.22,
        codes.PORTAL_HYPERTENSION: 0.5,
        codes.PERITONITIS: 0.2 * ascites,
        codes.HEPATORENAL: 0.4 * (ascites and organs.kidney > 0.7),
    }
    return [term for term, probability in probabilities.items() if rng.random() < probability]


def _draw_comorbidities(rng: Random, cohort: DiseaseCohort, organs: OrganDysfunction) -> list[Term]:
    probabilities = {
        codes.HEART_FAILURE: {DiseaseCohort.HEART_FAILURE: 1.0, DiseaseCohort.OTHER: 0.0}.get(cohort, 0.04),
        codes.DIABETES: 0.4 if cohort is DiseaseCohort.HEART_FAILURE else 0.2,
        codes.KIDNEY_DISEASE: 0.6 if organs.kidney > 0.8 else 0.03,
        codes.COPD: 0.15,
        codes.HYPERTENSION: 0.4,
    }
    return [term for term, probability in probabilities.items() if rng.random() < probability]


def _draw_payer(rng: Random, age: float) -> Term:
    if age >= 65 and rng.random() < 0.9:
        return codes.MEDICARE
    return rng.choices((codes.PRIVATE, codes.MEDICAID, codes.SELF_PAY), (62, 30, 8))[0]
