<?xml version="1.0" encoding="UTF-8"?>
<fmiModelDescription fmiVersion="2.0" modelName="block" guid="{block}" variableNamingConvention="structured">
  <CoSimulation modelIdentifier="block" canBeInstantiatedOnlyOncePerProcess="false"/>
  <TypeDefinitions>
    <SimpleType name="Mode"><Enumeration><Item name="closed" value="1"/><Item name="open" value="2"/></Enumeration></SimpleType>
  </TypeDefinitions>
  <DefaultExperiment startTime="100" tolerance="1e-7"/>
  <ModelVariables>
    <ScalarVariable name="duty" valueReference="0" causality="input"><Real start="0"/></ScalarVariable>
    <ScalarVariable name="gain" valueReference="1" causality="parameter" variability="fixed"><Real start="100"/></ScalarVariable>
    <ScalarVariable name="temp" valueReference="2" causality="output" initial="exact"><Real start="20"/></ScalarVariable>
    <ScalarVariable name="der(temp)" valueReference="3"><Real/></ScalarVariable>
    <ScalarVariable name="wall.layer[1].temp" valueReference="4"><Real/></ScalarVariable>
    <ScalarVariable name="wall_temp" valueReference="4"><Real/></ScalarVariable>
    <ScalarVariable name="ambient" valueReference="5" causality="parameter" variability="tunable"><Real start="20"/></ScalarVariable>
    <ScalarVariable name="trigger" valueReference="6" causality="parameter" variability="fixed"><Real start="0"/></ScalarVariable>
    <ScalarVariable name="fan" valueReference="7" causality="input" variability="discrete"><Boolean start="false"/></ScalarVariable>
    <ScalarVariable name="is_hot" valueReference="8" variability="discrete"><Boolean/></ScalarVariable>
    <ScalarVariable name="stage" valueReference="9" causality="input" variability="discrete"><Integer start="1"/></ScalarVariable>
    <ScalarVariable name="step_count" valueReference="10" variability="discrete"><Integer/></ScalarVariable>
    <ScalarVariable name="mode" valueReference="11" causality="parameter" variability="fixed"><Enumeration declaredType="Mode" start="1"/></ScalarVariable>
    <ScalarVariable name="fault" valueReference="12" causality="parameter" variability="fixed"><Integer start="0"/></ScalarVariable>
    <ScalarVariable name="label" valueReference="13" causality="parameter" variability="fixed"><String start="block"/></ScalarVariable>
  </ModelVariables>
  <ModelStructure>
    <Outputs><Unknown index="3"/></Outputs>
  </ModelStructure>
</fmiModelDescription>
