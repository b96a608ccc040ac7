BEGIN TRANSACTION;
CREATE TABLE activity (
	id INTEGER NOT NULL, 
	task TEXT NOT NULL, 
	at DOUBLE NOT NULL, 
	actor_name TEXT NOT NULL, 
	summary TEXT NOT NULL, 
	note TEXT, 
	applied BOOLEAN NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('worklist_0001');
CREATE TABLE assessments (
	id TEXT NOT NULL, 
	patient TEXT NOT NULL, 
	origin TEXT NOT NULL, 
	program TEXT NOT NULL, 
	pathway TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	encounter TEXT NOT NULL, 
	as_of DOUBLE NOT NULL, 
	horizon_end DOUBLE, 
	status TEXT NOT NULL, 
	model TEXT NOT NULL, 
	probability DOUBLE NOT NULL, 
	threshold DOUBLE NOT NULL, 
	usual_rate DOUBLE, 
	enough_data BOOLEAN NOT NULL, 
	validated_here BOOLEAN NOT NULL, 
	reasons JSON NOT NULL, 
	missing JSON NOT NULL, 
	notes JSON NOT NULL, 
	earlier JSON NOT NULL, 
	"row" JSON NOT NULL, 
	matured BOOLEAN NOT NULL, 
	label INTEGER, 
	team TEXT NOT NULL, 
	facility TEXT, 
	clinician TEXT, 
	clinician_name TEXT, 
	history BOOLEAN NOT NULL, 
	simulated BOOLEAN NOT NULL, 
	modified DOUBLE NOT NULL, 
	version INTEGER NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "assessments" VALUES('risk-41a575be50d710c4c058f767','p','p','general-discharge','transition','discharge','p-e',1710504000.0,1713139200.0,'final','lace',2.65155799073859832493e-01,1.16758241758241759766e-01,NULL,1,0,'[{"feature":"length_of_stay_days","label":"Length of stay","value":14.166666666666666,"unit":"days","effect":7.0},{"feature":"charlson","label":"Charlson comorbidity index (Quan 2005 lists, original weights)","value":6.0,"unit":"points","effect":5.0},{"feature":"urgent","label":"Unplanned admission","value":1.0,"unit":null,"effect":3.0}]','[]','[]','[]','{"age":73.0,"sex":"female","has_primary_care":0.0,"length_of_stay_days":14.166666666666666,"urgent":1.0,"through_emergency":0.0,"ed_visits_30d":0.0,"ed_visits_180d":0.0,"admissions_30d":0.0,"admissions_90d":0.0,"admissions_365d":0.0,"outpatient_visits_90d":0.0,"hospital_days_365d":0.0,"solid_tumour":1.0,"metastasis":1.0,"distant_metastasis":1.0,"metastasis_liver":1.0,"metastasis_lung":0.0,"metastasis_bone":0.0,"metastasis_brain":0.0,"cancer_lung":0.0,"cancer_breast":0.0,"cancer_colorectal":0.0,"cancer_prostate":0.0,"cancer_pancreatic":0.0,"cancer_gastroesophageal":0.0,"cancer_urinary":0.0,"cancer_ovarian":0.0,"cancer_uterine":0.0,"cancer_brain":0.0,"cancer_liver":0.0,"cancer_biliary":0.0,"cancer_head_and_neck":0.0,"cancer_cervical":0.0,"cancer_thyroid":0.0,"cancer_testicular":0.0,"cancer_melanoma":0.0,"cancer_sarcoma":0.0,"blood_cancer":0.0,"histology_adenocarcinoma":0.0,"histology_squamous":0.0,"histology_small_cell":0.0,"histology_non_small_cell":0.0,"histology_ductal":0.0,"histology_lobular":0.0,"histology_urothelial":0.0,"histology_neuroendocrine":0.0,"histology_glioblastoma":0.0,"cirrhosis":0.0,"alcoholic_liver_disease":0.0,"hepatitis_b":0.0,"hepatitis_c":0.0,"fatty_liver_disease":0.0,"autoimmune_liver_disease":0.0,"ascites":0.0,"varices":0.0,"variceal_bleeding":0.0,"gastrointestinal_bleeding":0.0,"encephalopathy":0.0,"liver_failure":0.0,"bacterial_peritonitis":0.0,"hepatorenal_syndrome":0.0,"portal_hypertension":0.0,"portal_vein_thrombosis":0.0,"hypersplenism":0.0,"jaundice":0.0,"heart_failure":0.0,"hypertension":0.0,"coronary_disease":0.0,"atrial_fibrillation":0.0,"diabetes":0.0,"copd":0.0,"chronic_kidney_disease":0.0,"acute_kidney_injury":0.0,"electrolyte_disorder":0.0,"anaemia":0.0,"malnutrition":0.0,"pneumonia":0.0,"sepsis":0.0,"tuberculosis":0.0,"depression":0.0,"alcohol_use_disorder":0.0,"charlson_infarction":0.0,"charlson_heart_failure":0.0,"charlson_peripheral_vascular":0.0,"charlson_cerebrovascular":0.0,"charlson_dementia":0.0,"charlson_pulmonary":0.0,"charlson_rheumatic":0.0,"charlson_ulcer":0.0,"charlson_mild_liver":0.0,"charlson_diabetes":0.0,"charlson_complicated_diabetes":0.0,"charlson_hemiplegia":0.0,"charlson_renal":0.0,"charlson_malignancy":0.0,"charlson_severe_liver":0.0,"charlson_metastasis":1.0,"charlson_aids":0.0,"charlson":6.0,"cancer_site":"other","days_with_cancer":14.166666666666666,"days_with_metastasis":14.166666666666666,"recent_chemotherapy":0.0,"recent_radiotherapy":0.0,"recent_rehabilitation":0.0,"recent_dialysis":0.0,"recent_endocrine_therapy":0.0,"recent_surgery":0.0,"recent_paracentesis":0.0,"recent_tips":0.0,"recent_variceal_treatment":0.0,"recent_transfusion":0.0,"recent_liver_transplant":0.0,"recent_ventilation":0.0,"recent_diuretic":0.0,"recent_beta_blocker":0.0,"recent_raas_inhibitor":0.0,"recent_anticoagulant":0.0,"recent_insulin":0.0,"recent_opioid":0.0,"recent_corticosteroid":0.0,"recent_encephalopathy_drug":0.0,"palliative_intent":0.0,"procedure_count":0.0,"medication_count":1.0,"chemotherapy_days_365d":0.0,"radiotherapy_days_365d":0.0,"albumin_count":0.0,"ldh_count":0.0,"leukocytes_count":0.0,"lymphocytes_count":0.0,"lymphocytes_percent_count":0.0,"neutrophils_count":0.0,"neutrophils_percent_count":0.0,"monocytes_count":0.0,"monocytes_percent_count":0.0,"hemoglobin_count":0.0,"hematocrit_count":0.0,"rdw_count":0.0,"mch_count":0.0,"platelets_count":0.0,"sodium_count":1.0,"potassium_count":0.0,"calcium_count":0.0,"bun_count":0.0,"creatinine_count":0.0,"ggt_count":0.0,"alt_count":0.0,"ast_count":0.0,"alp_count":0.0,"bilirubin_count":0.0,"bilirubin_direct_count":0.0,"bilirubin_indirect_count":0.0,"bile_acids_count":0.0,"pt_count":0.0,"inr_count":0.0,"crp_count":0.0,"anion_gap_count":0.0,"bnp_count":0.0,"nt_probnp_count":0.0,"lvef_count":0.0,"heart_rate_count":0.0,"respiratory_rate_count":0.0,"systolic_bp_count":0.0,"diastolic_bp_count":0.0,"temperature_count":0.0,"spo2_count":0.0,"weight_count":0.0,"height_count":0.0,"bmi_count":0.0,"phq2_count":0.0,"phq9_count":0.0,"ecog_count":0.0,"consciousness_count":0.0,"sodium_first":125.0,"sodium_last":125.0,"sodium_min":125.0,"sodium_max":125.0,"sodium_mean":125.0,"sodium_median":125.0,"sodium_abnormal":1.0,"lace":15.0}',0,NULL,'Care transitions',NULL,NULL,NULL,0,0,1710590400.0,1);
CREATE TABLE audit (
	id INTEGER NOT NULL, 
	at DOUBLE NOT NULL, 
	actor TEXT NOT NULL, 
	actor_name TEXT NOT NULL, 
	address TEXT, 
	action TEXT NOT NULL, 
	detail TEXT, 
	patient TEXT, 
	pathway TEXT, 
	facility TEXT, 
	record TEXT, 
	PRIMARY KEY (id)
);
CREATE TABLE cards (
	id TEXT NOT NULL, 
	shown DOUBLE NOT NULL, 
	client TEXT NOT NULL, 
	service TEXT NOT NULL, 
	practitioner TEXT NOT NULL, 
	patient TEXT NOT NULL, 
	pathway TEXT NOT NULL, 
	facility TEXT, 
	task TEXT, 
	outcome TEXT, 
	answered DOUBLE, 
	reason TEXT, 
	comment TEXT, 
	PRIMARY KEY (id)
);
CREATE TABLE outbox (
	id TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	pathway TEXT NOT NULL, 
	version INTEGER NOT NULL, 
	queued DOUBLE, 
	not_before DOUBLE DEFAULT '0' NOT NULL, 
	attempts INTEGER DEFAULT '0' NOT NULL, 
	error TEXT, 
	sent_version INTEGER, 
	receipt TEXT, 
	PRIMARY KEY (id)
);
CREATE TABLE patients (
	id TEXT NOT NULL, 
	revision BIGINT NOT NULL, 
	seen DOUBLE NOT NULL, 
	survivor TEXT NOT NULL, 
	record_number TEXT, 
	record_system TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "patients" VALUES('p',1799172632517092,1710590400.0,'p','1','http://hospital.example/mrn');
INSERT INTO "patients" VALUES('old',1799172632517092,1710590400.0,'p',NULL,NULL);
CREATE TABLE people (
	subject TEXT NOT NULL, 
	name TEXT NOT NULL, 
	groups JSON NOT NULL, 
	practitioner TEXT, 
	signed_in DOUBLE NOT NULL, 
	PRIMARY KEY (subject)
);
CREATE TABLE sessions (
	digest TEXT NOT NULL, 
	subject TEXT, 
	began DOUBLE NOT NULL, 
	active DOUBLE NOT NULL, 
	PRIMARY KEY (digest)
);
CREATE TABLE silent_assessments (
	id TEXT NOT NULL, 
	patient TEXT NOT NULL, 
	origin TEXT NOT NULL, 
	program TEXT NOT NULL, 
	pathway TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	encounter TEXT NOT NULL, 
	as_of DOUBLE NOT NULL, 
	horizon_end DOUBLE, 
	status TEXT NOT NULL, 
	model TEXT NOT NULL, 
	probability DOUBLE NOT NULL, 
	threshold DOUBLE NOT NULL, 
	usual_rate DOUBLE, 
	enough_data BOOLEAN NOT NULL, 
	validated_here BOOLEAN NOT NULL, 
	reasons JSON NOT NULL, 
	missing JSON NOT NULL, 
	notes JSON NOT NULL, 
	earlier JSON NOT NULL, 
	"row" JSON NOT NULL, 
	matured BOOLEAN NOT NULL, 
	label INTEGER, 
	team TEXT NOT NULL, 
	facility TEXT, 
	clinician TEXT, 
	clinician_name TEXT, 
	history BOOLEAN NOT NULL, 
	simulated BOOLEAN NOT NULL, 
	modified DOUBLE NOT NULL, 
	version INTEGER NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE tasks (
	id TEXT NOT NULL, 
	patient TEXT NOT NULL, 
	pathway TEXT NOT NULL, 
	step TEXT NOT NULL, 
	raised_for TEXT NOT NULL, 
	encounter TEXT NOT NULL, 
	anchor DOUBLE NOT NULL, 
	assessment TEXT NOT NULL, 
	program TEXT NOT NULL, 
	risk DOUBLE NOT NULL, 
	enough_data BOOLEAN NOT NULL, 
	status TEXT NOT NULL, 
	business_status TEXT, 
	outcome TEXT, 
	reason TEXT, 
	closed_by TEXT, 
	owner TEXT, 
	owner_name TEXT, 
	team TEXT NOT NULL, 
	facility TEXT, 
	clinician TEXT, 
	clinician_name TEXT, 
	destination TEXT, 
	name TEXT, 
	record_number TEXT, 
	phone TEXT, 
	simulated BOOLEAN NOT NULL, 
	authored DOUBLE NOT NULL, 
	step_started DOUBLE NOT NULL, 
	due DOUBLE NOT NULL, 
	expires DOUBLE, 
	snoozed_until DOUBLE, 
	first_contact DOUBLE, 
	attempts INTEGER NOT NULL, 
	closed DOUBLE, 
	flag_ended DOUBLE, 
	modified DOUBLE NOT NULL, 
	version INTEGER NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "tasks" VALUES('task-01649ed5ca65a11cabcc00d3','p','transition','outreach','p-e','p-e',1710504000.0,'risk-41a575be50d710c4c058f767','general-discharge',2.65155799073859832493e-01,1,'requested',NULL,NULL,NULL,NULL,NULL,NULL,'Care transitions',NULL,NULL,NULL,NULL,'Sample','1',NULL,0,1710590400.0,1710504000.0,1710676800.0,1713139200.0,NULL,NULL,0,NULL,NULL,1710590400.0,1);
CREATE TABLE used_tokens (
	digest TEXT NOT NULL, 
	expires DOUBLE NOT NULL, 
	PRIMARY KEY (digest)
);
CREATE INDEX patients_by_survivor ON patients (survivor);
CREATE INDEX assessments_by_encounter ON assessments (encounter);
CREATE INDEX assessments_by_patient ON assessments (patient);
CREATE INDEX assessments_by_time ON assessments (pathway, as_of);
CREATE INDEX silent_assessments_by_patient ON silent_assessments (patient);
CREATE INDEX silent_assessments_by_encounter ON silent_assessments (encounter);
CREATE INDEX silent_assessments_by_time ON silent_assessments (pathway, as_of);
CREATE INDEX tasks_by_record_number ON tasks (record_number);
CREATE INDEX tasks_by_authored ON tasks (authored);
CREATE INDEX tasks_by_patient ON tasks (patient);
CREATE INDEX tasks_by_encounter ON tasks (encounter);
CREATE INDEX tasks_by_modified ON tasks (modified);
CREATE UNIQUE INDEX one_open_task ON tasks (patient, pathway) WHERE closed IS NULL;
CREATE INDEX open_tasks_by_due ON tasks (due, id) WHERE closed IS NULL;
CREATE INDEX tasks_by_cause ON tasks (raised_for);
CREATE INDEX open_tasks_by_owner ON tasks (owner, due) WHERE closed IS NULL;
CREATE INDEX open_tasks_by_team ON tasks (pathway, team, due) WHERE closed IS NULL;
CREATE INDEX outbox_waiting ON outbox (queued) WHERE queued IS NOT NULL;
CREATE INDEX patients_by_record_number ON patients (record_number);
CREATE INDEX activity_by_task ON activity (task);
CREATE INDEX audit_by_time ON audit (at);
CREATE INDEX audit_by_patient ON audit (patient);
CREATE INDEX audit_by_actor ON audit (actor, at);
CREATE INDEX used_tokens_by_expiry ON used_tokens (expires);
CREATE INDEX cards_by_time ON cards (pathway, shown);
CREATE INDEX cards_by_patient ON cards (patient);
COMMIT;
